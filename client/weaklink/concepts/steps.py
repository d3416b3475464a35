"""`weaklink concepts` from start to end."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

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
from weaklink.data.masks.labels import LabelMasks, declared_map, label_masks
from weaklink.data.masks.reader import open_masks
from weaklink.data.sources.dataset import Dataset, fingerprint
from weaklink.data.split import balanced_order, strata
from weaklink.inputs import Inputs
from weaklink.model import Model, require_layers
from weaklink.peaks import Peak, top_peaks
from weaklink.progress import Reporter
from weaklink.records.places import place_of
from weaklink.subject.input_size import input_format_of
from weaklink.subject.prepare import Prepared, shown_names
from weaklink.subject.unlabelled import prepare_any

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


def run_concepts(
    model: Model,
    dataset: Dataset,
    folder: ConceptsFolder | None,
    options: ConceptOptions,
    reporter: Reporter,
) -> ConceptRecord:
    names = read_names(options.names)
    images = _open_images(model.using(options.layers), dataset, options, reporter)
    settings = _settings(images, options)
    if folder is None:
        return _study(images, settings, names, Path(), options, reporter)
    with folder.saving(settings) as commit:
        record = _study(
            images, settings, _saved_names(folder) | names, folder.path, options, reporter
        )
        write_concepts_report(record, commit)
        record.write(commit)
    return record


def _open_images(
    model: Model, dataset: Dataset, options: ConceptOptions, reporter: Reporter
) -> StudiedImages:
    masks = _open_masks(model, dataset, options, reporter)
    data = prepare_any(model, dataset, options, reporter, masks)
    require_layers(data.model.layers)
    order = balanced_order(strata(dataset), np.arange(len(dataset)), options.seed)
    return StudiedImages(data, order[: options.sample].tolist(), masks)


def _open_masks(
    model: Model, dataset: Dataset, options: ConceptOptions, reporter: Reporter
) -> LabelMasks | None:
    """Without an option that asks for masks, only a segmenter uses those that the data has."""
    value_map = options.value_map()
    is_segmentation = model.info.is_segmentation
    if not (options.masks or value_map or is_segmentation):
        return None
    folders = [options.masks] * len(dataset) if options.masks else []
    if not (
        masks := open_masks(
            dataset, folders, model.info.any_classes, input_format_of(model), value_map, reporter
        )
    ):
        return None
    for note in masks.notes:
        reporter.note(f"{note[0].upper()}{note[1:]}.")
    declared = None if folders else dataset.declared_masks
    if declared and not value_map:
        value_map = declared_map(masks, declared)
    return label_masks(masks, value_map, shown_names(model, options) if is_segmentation else [])


def _settings(images: StudiedImages, options: ConceptOptions) -> ConceptSettings:
    data = images.data
    masks = images.masks
    return ConceptSettings(
        model=data.model.files.id,
        output=data.model.info.output,
        images=fingerprint([data.hashes[row] for row in images.rows]),
        masks=fingerprint(masks.identity()) if masks else None,
        preprocessing=data.preprocessing,
        input_shape=data.input_format.model_shape,
        layers=list(data.model.chosen),
        seed=options.seed,
        cluster_by=options.cluster_by,
        distance=options.distance,
        threshold=options.threshold,
        decision=data.model.info.decision_rule,
    )


def _saved_names(folder: ConceptsFolder) -> dict[str, str]:
    concepts = folder.read().summary.concepts if folder.holds_run else []
    return {concept.id.casefold(): concept.name for concept in concepts if concept.name}


def _study(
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
        reading=data.reading,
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
