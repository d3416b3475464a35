"""`weaklink contrast` from start to end."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.dictionary import Dictionary
from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.later_commands import CommandOnAudit
from weaklink.command import Output
from weaklink.contrast import sentences
from weaklink.contrast.findings import ALPHA, SegmentedImages, flipping_channels, ranked, tested
from weaklink.contrast.groups import directions, groups_of
from weaklink.contrast.images import images_of_pair
from weaklink.contrast.options import ContrastOptions
from weaklink.contrast.record import ContrastFolder, ContrastSettings, ContrastSummary, PairConcept
from weaklink.contrast.segments import SegmentPictures, require_cuttable, segments_of
from weaklink.contrast.tcav import margin_slopes, tcav
from weaklink.contrast.view import contrast_page
from weaklink.data.labels.lookup import Class, class_index
from weaklink.evidence.canvas import Canvas
from weaklink.layers import Layer
from weaklink.model import Model
from weaklink.outline import as_html
from weaklink.peaks import channel_means
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject


@dataclass(frozen=True)
class Contrast:
    """The concepts that tell two classes apart."""

    # It has everything that contrast.json holds.
    summary: ContrastSummary
    folder: Path | None

    @property
    def concepts(self) -> list[PairConcept]:
        """List the concepts that pass both tests, the strongest first."""
        return self.summary.concepts

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))


class ContrastCommand(CommandOnAudit[ContrastOptions, Contrast]):
    """Find the concepts that tell two classes apart."""

    name = "contrast"
    options_type = ContrastOptions
    folder_type = ContrastFolder
    tasks = ("classify",)

    def __init__(
        self,
        audit: EarlierAudit,
        classes: tuple[Class, Class],
        options: ContrastOptions,
        output: Output,
        reporter: Reporter,
    ) -> None:
        super().__init__(audit, options, output, reporter)
        first, second = (class_index(audit.summary.classes, wanted) for wanted in classes)
        self._pair = first, second
        self.images = images_of_pair(audit.record, self._pair, options.sample, options.seed)

    def run(self, subject: Subject, data: Prepared, options: ContrastOptions) -> Contrast:
        pair = self._pair
        layer = subject.model.layer(options.layer or subject.model.grad_cam_layer)
        model = subject.model.using([*subject.model.layers, layer])
        require_cuttable(data.input_format.size)
        identity = self.identify(ContrastSettings, subject, data, pair=pair, layer=layer.tensor)

        with self.reporter.task("Taking gradients", len(self.rows)) as advance:
            slopes = margin_slopes(model, layer, data.inputs.subset(self.rows), pair, advance)
        images, points = self._segmented(model, Canvas(data), layer)
        generator = RandomStream.TCAV.generator(options.seed)
        groups = [
            tested(images, layer.tensor, members, tcav(points, members, slopes, generator))
            for members in groups_of(points, most_members=len(self.rows))
        ]
        groups = ranked(groups, data.names)
        channels, channel_count = flipping_channels(images, Dictionary(self.audit.record), groups)

        summary = ContrastSummary(
            spec=subject.spec,
            settings=identity,
            model_name=model.files.path.name,
            classes=data.names,
            layers=model.layers,
            images=(int(np.sum(images.labels == pair[0])), int(np.sum(images.labels == pair[1]))),
            errors=(self._mistaken(*pair), self._mistaken(*pair[::-1])),
            segments=len(images.segments),
            alpha=ALPHA,
            candidates=[group.concept for group in groups],
            channels=channels,
            flipping_channels=channel_count,
            screen=self.audit.summary.sweep.screen,
        )
        if self.folder:
            has_pictures = options.images and self.audit.allows_pictures(self.reporter)
            page = contrast_page(summary, data, self.rows, images, groups, has_pictures)
            self.save(summary, page)
        return Contrast(summary, self.path)

    def _segmented(
        self, model: Model, canvas: Canvas, layer: Layer
    ) -> tuple[SegmentedImages, Array]:
        """Cut up the images and run each segment. Also give the segments' directions in the layer."""
        pictures = [canvas.picture(row) for row in self.rows.tolist()]
        with self.reporter.task("Cutting the images into segments", None):
            segments = segments_of(pictures)
        colour = np.mean([picture.mean(axis=(0, 1)) for picture in pictures], axis=0)
        blank = np.broadcast_to(colour, pictures[0].shape)
        inputs = canvas.inputs(SegmentPictures(pictures, segments, blank))
        with self.reporter.task("Showing each segment to the model", len(segments)) as advance:
            responses = channel_means(model, inputs, advance)
        on_blank = model.means(canvas.inputs([blank]))[layer.tensor]
        names = self.images["image"].to_pylist()
        labels = self.images["label"].to_numpy()
        images = SegmentedImages(self._pair, names, labels, segments, responses)
        return images, directions(responses[layer.tensor], on_blank)

    def _mistaken(self, label: int, prediction: int) -> int:
        """Count the images of one class that the model takes for another."""
        has_label = self.images["label"].to_numpy() == label
        return int(np.sum(has_label & (self.images["prediction"].to_numpy() == prediction)))
