"""`weaklink contrast` from start to end."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion.dictionary import Dictionary
from weaklink.audit.confusion.pairs import FEWEST_TO_CONTRAST
from weaklink.audit.later_commands import CommandOnAudit
from weaklink.audit.record import AuditRecord
from weaklink.contrast import sentences
from weaklink.contrast.findings import ALPHA, SegmentedImages, flipping_channels, ranked, tested
from weaklink.contrast.groups import directions, groups_of
from weaklink.contrast.options import ContrastOptions
from weaklink.contrast.record import (
    ContrastFolder,
    ContrastSettings,
    ContrastSummary,
    PairConcept,
)
from weaklink.contrast.segments import Segment, SegmentPictures, segments_of
from weaklink.contrast.tcav import margin_slopes, tcav
from weaklink.contrast.view import contrast_page
from weaklink.data.images.hashes import distinct_rows
from weaklink.data.labels.lookup import Class, class_index
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.evidence.canvas import Canvas
from weaklink.layers import Layer
from weaklink.outline import as_html
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.wording import counted

# A smaller input cannot be cut into segments.
LEAST_SIDE = 8


@dataclass(frozen=True)
class Contrast:
    # Everything in contrast.json.
    summary: ContrastSummary
    folder: Path | None

    @property
    def concepts(self) -> list[PairConcept]:
        """Those that pass, the strongest first."""
        return self.summary.concepts

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))


def _pair_to_contrast(record: AuditRecord, first: Class, second: Class) -> tuple[int, int]:
    """Refuses what cannot be contrasted, without running the model."""
    summary = record.summary
    pair = class_index(summary.classes, first), class_index(summary.classes, second)
    if pair[0] == pair[1]:
        raise InputError("Those are the same class. Give two classes.")
    labels = _distinct_images(record)["label"].to_numpy()
    for index in pair:
        if (count := int(np.sum(labels == index))) < FEWEST_TO_CONTRAST:
            raise InputError(
                f"The audit has {counted(count, 'image')} of {summary.classes[index]!r}, and a "
                f"contrast needs {FEWEST_TO_CONTRAST} different ones of each class. Audit more images."
            )
    return pair


class ContrastCommand(CommandOnAudit[ContrastOptions, Contrast]):
    name = "contrast"
    options_type = ContrastOptions
    folder_type = ContrastFolder
    tasks = ("classify",)

    def between(self, first: Class, second: Class) -> Self:
        """Chooses the pair, and its images."""
        self._pair = _pair_to_contrast(self.audit.record, first, second)
        self.images = _chosen_images(self.audit.record, self._pair, self.options)
        return self

    def run(self, subject: Subject, data: Prepared, options: ContrastOptions) -> Contrast:
        audit = self.audit
        folder = self.folder
        reporter = self.reporter
        pair = self._pair
        table = self.images
        rows = self.rows
        layer = subject.model.layer(options.layer or subject.model.grad_cam_layer)
        model = subject.model.using([*subject.model.layers, layer])
        data = replace(data, model=model)
        _require_pictures(data)
        settings = self.identify(ContrastSettings, subject, data, pair=pair, layer=layer.tensor)

        with reporter.task("Taking gradients", len(rows)) as advance:
            slopes = margin_slopes(model, layer, data.inputs.subset(rows), pair, advance)
        segments, responses, points = _segmented(data, rows, layer, reporter)
        labels = table["label"].to_numpy()
        images = SegmentedImages(pair, table["image"].to_pylist(), labels, segments, responses)
        generator = RandomStream.TCAV.generator(options.seed)
        groups = ranked(
            [
                tested(images, layer.tensor, members, tcav(points, members, slopes, generator))
                for members in groups_of(points, most_members=len(rows))
            ],
            data.names,
        )

        first, second = pair
        predictions = table["prediction"].to_numpy()
        channels, channel_count = flipping_channels(images, Dictionary(audit.record), groups)
        summary = ContrastSummary(
            spec=subject.spec,
            settings=settings,
            model_name=model.files.path.name,
            classes=data.names,
            layers=model.layers,
            images=(int(np.sum(labels == first)), int(np.sum(labels == second))),
            errors=(
                int(np.sum((labels == first) & (predictions == second))),
                int(np.sum((labels == second) & (predictions == first))),
            ),
            segments=len(segments),
            alpha=ALPHA,
            candidates=[group.concept for group in groups],
            channels=channels,
            flipping_channels=channel_count,
        )
        if folder:
            has_pictures = options.images and audit.allows_pictures(reporter)
            page = contrast_page(summary, data, rows, images, groups, has_pictures)
            self.save(summary, page)
        return Contrast(summary, self.path)


def _distinct_images(record: AuditRecord) -> pa.Table:
    """Copies of one image would count as several witnesses."""
    cases = record.cases
    return cases.take(distinct_rows(cases["hash"].to_pylist()))


def _chosen_images(
    record: AuditRecord, pair: tuple[int, int], options: ContrastOptions
) -> pa.Table:
    table = _distinct_images(record)
    labels = table["label"].to_numpy()
    of_each = [
        balanced_order(labels, np.flatnonzero(labels == index), options.seed)[: options.sample]
        for index in pair
    ]
    return table.take(np.sort(np.concatenate(of_each)))


def _require_pictures(data: Prepared) -> None:
    size = data.input_format.size
    if len(size) != 2 or min(size) < LEAST_SIDE:
        raise InputError(
            f"`contrast` cuts 2-D images of at least {LEAST_SIDE}x{LEAST_SIDE} into segments, and "
            f"this model takes {'x'.join(map(str, size))}. The audit's report has the pair's channels."
        )


def _segmented(
    data: Prepared, rows: Array, layer: Layer, reporter: Reporter
) -> tuple[list[Segment], dict[str, Array], Array]:
    """The segments; every layer's responses to them; and their directions in that layer."""
    canvas = Canvas(data)
    pictures = [canvas.picture(row) for row in rows.tolist()]
    with reporter.task("Cutting the images into segments", None):
        segments = segments_of(pictures)
    colour = np.mean([picture.mean(axis=(0, 1)) for picture in pictures], axis=0)
    blank = np.broadcast_to(colour, pictures[0].shape)

    means: dict[str, list[Array]] = {tensor: [] for tensor in data.model.chosen}
    inputs = canvas.inputs(SegmentPictures(pictures, segments, blank))
    with reporter.task("Showing each segment to the model", len(segments)) as advance:
        for summaries in remote.summarize(data.model, inputs):
            for tensor, own in means.items():
                own.append(summaries[tensor].mean)
            advance(1)
    responses = {tensor: np.array(own) for tensor, own in means.items()}
    on_blank = data.model.means(canvas.inputs([blank]))[layer.tensor]
    return segments, responses, directions(responses[layer.tensor], on_blank)
