"""`weaklink concepts` from start to end."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weaklink.command import DataCommand
from weaklink.concepts import trails
from weaklink.concepts.class_totals import ClassTotals, class_totals
from weaklink.concepts.class_trails import MOST_IMAGES, ClassTrailFinder
from weaklink.concepts.dependence import MOST_POINTS, edges_of
from weaklink.concepts.detectors import detected_label, find_detectors
from weaklink.concepts.formation import form_concepts
from weaklink.concepts.links import measure_links
from weaklink.concepts.names import named, read_names
from weaklink.concepts.options import ConceptOptions
from weaklink.concepts.pictures import concept_pictures
from weaklink.concepts.record import ConceptRecord, ConceptsFolder
from weaklink.concepts.sampling import channel_ranges, sample_points
from weaklink.concepts.schema import (
    ClassEdge,
    ClassFound,
    Concept,
    ConceptSettings,
    ConceptSummary,
    Detector,
)
from weaklink.concepts.trail_checks import with_controls, with_support
from weaklink.concepts.view import PATCHES, write_concepts_report
from weaklink.data.images.hashes import fingerprint
from weaklink.data.masks.labels import LabelMasks
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.opening import Data
from weaklink.data.split import balanced_order, strata
from weaklink.inputs import Inputs
from weaklink.model import require_layers
from weaklink.peaks import Peak, top_peaks
from weaklink.progress import Reporter
from weaklink.records.places import place_of
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject

# The graph is measured on as many images as this many multiply-adds a pass allow.
GRAPH_BUDGET = 4e11
FEWEST_GRAPH_IMAGES = 16


@dataclass(frozen=True)
class StudiedImages:
    data: Prepared
    # Those of the data that are used, in a seeded order whose every prefix is balanced by class.
    rows: list[int]
    masks: LabelMasks | None

    @property
    def inputs(self) -> Inputs:
        return self.data.inputs.subset(self.rows)


class ConceptsCommand(DataCommand[ConceptOptions, ConceptRecord]):
    name = "concepts"
    options_type = ConceptOptions
    folder_type = ConceptsFolder
    folder: ConceptsFolder | None
    tasks = ("classify", "segment")

    def open(self, source: Data) -> Dataset:
        self._names = read_names(self.options.names)
        return super().open(source)

    def run(self, subject: Subject, data: Prepared, options: ConceptOptions) -> ConceptRecord:
        require_layers(subject.model.layers)
        order = balanced_order(strata(data.dataset), np.arange(len(data.dataset)), options.seed)
        images = StudiedImages(data, order[: options.sample].tolist(), data.masks)
        settings = self.identify(
            ConceptSettings,
            subject,
            data,
            images=fingerprint([data.hashes[row] for row in images.rows]),
            masks=fingerprint(data.masks.identity()) if data.masks else None,
            input_shape=data.input_format.model_shape,
        )
        if self.folder is None:
            return _study(subject, images, settings, self._names, Path(), options, self.reporter)
        with self.folder.saving(settings) as commit:
            names = _saved_names(self.folder) | self._names
            record = _study(
                subject, images, settings, names, self.folder.path, options, self.reporter
            )
            write_concepts_report(record, commit)
            record.write(commit)
        return record


def _saved_names(folder: ConceptsFolder) -> dict[str, str]:
    concepts = folder.read().summary.concepts if folder.holds_run else []
    return {concept.id.casefold(): concept.name for concept in concepts if concept.name}


def _study(
    subject: Subject,
    images: StudiedImages,
    settings: ConceptSettings,
    names: dict[str, str],
    folder: Path,
    options: ConceptOptions,
    reporter: Reporter,
) -> ConceptRecord:
    data = images.data
    model = data.model

    ranges = channel_ranges(model, images.inputs, reporter)
    affordable = np.clip(GRAPH_BUDGET / max(model.info.cost, 1), FEWEST_GRAPH_IMAGES, MOST_POINTS)
    sampled = sample_points(model, data.inputs.subset(images.rows[: int(affordable)]), options.seed)
    formations, concepts = form_concepts(model, ranges, sampled.values, settings, reporter)
    concepts = named(concepts, names)

    peaks = _peaks(images, concepts, reporter)
    detectors = []
    if images.masks:
        detectors = find_detectors(data, images.rows, images.masks, ranges, reporter)
    concepts = [
        _described(concept, own_peaks, detectors, data.dataset)
        for concept, own_peaks in zip(concepts, peaks, strict=True)
    ]

    links = list(measure_links(model, sampled, concepts, reporter))
    edges = [edge for link in links for edge in edges_of(link, options.threshold)]
    totals, class_edges = _link_to_classes(images, concepts, reporter)
    best_trails = trails.best_trails(concepts, edges, class_edges, options.threshold)
    thresholds = trails.thresholds(concepts, links, class_edges)
    for trail in best_trails:
        thresholds.pop(trail.class_index, None)
    # By class, rows of the data.
    examples = {index: [images.rows[row] for _, row in own.best] for index, own in totals.items()}

    summary = ConceptSummary(
        settings=settings,
        spec=subject.spec,
        reading=subject.reading,
        model_path=place_of(model.files.path, folder),
        input_range=data.input_range,
        versions=model.transport.info.versions,
        device=model.info.device,
        segmentation=model.info.is_segmentation,
        classes=data.names,
        layers=model.layers,
        images=len(images.rows),
        graph_images=sampled.inputs.count,
        formations=formations,
        concepts=concepts,
        links=links,
        edges=edges,
        class_edges=class_edges,
        predicted=_predicted_classes(data, totals, examples, thresholds),
        trails=best_trails,
        detectors=detectors,
        mask_labels=images.masks.labels if images.masks else {},
        notes=reporter.notes,
        warnings=reporter.warnings,
    )
    leading = {x.class_index: examples[x.class_index] for x in summary.leading_classes}
    with reporter.task("Checking the trails", None):
        summary = with_controls(data, summary, leading)
    if not summary.segmentation:
        summary = _with_class_trails(data, summary, leading, reporter)
    with reporter.task("Mapping the trails", None):
        first_examples = {index: rows[0] for index, rows in examples.items()}
        summary, class_maps = with_support(data, summary, first_examples, reporter)
        if not options.images:
            return ConceptRecord(summary)
        pictures = concept_pictures(
            data, summary, peaks, sampled.values, first_examples, class_maps
        )
    return ConceptRecord(summary, pictures)


def _with_class_trails(
    data: Prepared, summary: ConceptSummary, leading: dict[int, list[int]], reporter: Reporter
) -> ConceptSummary:
    lacking = [index for index in leading if index not in summary.proven_trails]
    finder = ClassTrailFinder(data, leading, summary.settings.threshold, summary.settings.seed)
    with reporter.task("Seeking each class's own trail", len(lacking)) as advance:
        return summary.model_copy(update={"class_trails": finder.trails(lacking, advance)})


def _peaks(images: StudiedImages, concepts: list[Concept], reporter: Reporter) -> list[list[Peak]]:
    """Each concept's highest, by row of the data."""
    groups = [concept.members for concept in concepts]
    with reporter.task("Finding each concept's patches", len(images.rows)) as advance:
        peaks = top_peaks(images.data.model, images.inputs, groups, PATCHES, advance)
    return [[replace(peak, row=images.rows[peak.row]) for peak in own] for own in peaks]


def _described(
    concept: Concept, peaks: list[Peak], detectors: list[Detector], dataset: Dataset
) -> Concept:
    return concept.model_copy(
        update={
            "peak": peaks[0].value if peaks else 0.0,
            "images": [dataset.ids[peak.row] for peak in peaks],
            "detects": detected_label(concept, detectors),
        }
    )


def _link_to_classes(
    images: StudiedImages, concepts: list[Concept], reporter: Reporter
) -> tuple[dict[int, ClassTotals], list[ClassEdge]]:
    """What zeroing each concept of the last layer does to each class."""
    model = images.data.model
    last = [concept for concept in concepts if concept.layer == model.chosen[-1]]
    with reporter.task("Linking concepts to classes", None):
        sets = [concept.members for concept in last]
        totals = class_totals(model, images.inputs, sets, keep=MOST_IMAGES)
    edges = [
        ClassEdge(source=concept.id, class_index=index, weight=fall)
        for index in sorted(totals)
        for concept, fall in zip(last, totals[index].falls.tolist(), strict=True)
    ]
    return totals, edges


def _predicted_classes(
    data: Prepared,
    totals: dict[int, ClassTotals],
    examples: dict[int, list[int]],
    thresholds: dict[int, float],
) -> list[ClassFound]:
    """The data's own classes first, then the most often predicted, then the smallest in area."""
    labelled = set(data.labels.tolist())

    def rank(index: int) -> tuple[bool, int, float, int]:
        return index not in labelled, -totals[index].images, totals[index].area, index

    return [
        ClassFound(
            class_index=index,
            images=totals[index].images,
            example=data.dataset.ids[examples[index][0]],
            threshold=thresholds.get(index),
        )
        for index in sorted(totals, key=rank)
    ]
