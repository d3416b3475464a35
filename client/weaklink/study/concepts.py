"""`weaklink concepts` from start to end."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np

from weaklink.concepts import trails
from weaklink.concepts.dependence import MOST_POINTS, edges_of
from weaklink.data.dataset import Dataset, fingerprint
from weaklink.data.masks import Masks
from weaklink.data.prepare import DataOptions, Prepared
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.peaks import top_peaks
from weaklink.progress import Reporter
from weaklink.record.commit import committing
from weaklink.record.concepts import (
    CONCEPTS,
    ClassEdge,
    ClassFound,
    ConceptRecord,
    ConceptSettings,
    ConceptSummary,
)
from weaklink.record.places import place_of
from weaklink.record.run import locked
from weaklink.record.schema import changed_fields
from weaklink.report.concept_views import PATCHES, write_concept_views
from weaklink.study import measure
from weaklink.study.checks import checked, with_support
from weaklink.study.form import detected, form_concepts
from weaklink.study.images import open_images
from weaklink.study.names import Names, named, read_names
from weaklink.study.pictures import take_pictures
from weaklink_proto import MAIN_PART

THRESHOLD = 0.1
# The graph is measured on as many images as this many multiply-adds a pass allow.
GRAPH_BUDGET = 4e11
FEWEST_GRAPH_IMAGES = 16
CHECKED_IMAGES = 8


class ConceptOptions(DataOptions, total=False):
    """The keywords of `Client.concepts`. Each is the command's option of the same name."""

    masks: str | os.PathLike[str] | None
    binary_masks: bool
    layers: Sequence[str]
    names: Names
    cluster_by: Literal["filters", "activations"]
    distance: float | None
    threshold: float
    sample: int | None
    seed: int
    scores: str
    images: bool


def check_options(options: ConceptOptions) -> None:
    if unknown := options.keys() - ConceptOptions.__annotations__.keys():
        raise TypeError(f"concepts() has no option {min(unknown)!r}.")
    if options.get("cluster_by", "filters") not in ("filters", "activations"):
        raise InputError("--cluster-by takes filters or activations.")
    if not 0 <= options.get("threshold", 0) < 1:
        raise InputError("--threshold must be from 0 to below 1.")
    if options.get("seed", 0) < 0 or any(
        x is not None and not x > 0 for x in (options.get("sample"), options.get("distance"))
    ):
        raise InputError("--sample and --distance must be above 0, and --seed 0 or more.")


def run_concepts(
    model: Model, dataset: Dataset, folder: Path | None, options: ConceptOptions, reporter: Reporter
) -> ConceptRecord:
    seed = options.get("seed", 0)
    names = read_names(options.get("names"))
    masks_folder = options.get("masks")
    layers = options.get("layers", ())
    data, masks = open_images(
        model.using(layers), dataset, options, seed, reporter,
        Path(masks_folder) if masks_folder else None, options.get("binary_masks", False),
    )  # fmt: skip
    if not (model := data.model).chosen:
        raise InputError(
            "The model has no default layer. Pick some from `weaklink layers MODEL --all`, for --layer."
        )
    rows = balanced_order(strata(dataset), np.arange(len(dataset)), seed)[
        : options.get("sample")
    ].tolist()
    settings = ConceptSettings(
        model=model.files.id,
        output=model.description.output,
        images=fingerprint([data.hashes[row] for row in rows]),
        masks=fingerprint([masks.hashes, masks.binary]) if masks else None,
        preprocessing=data.how,
        input_shape=data.frame.model_shape,
        layers=list(model.chosen),
        seed=seed,
        cluster_by=options.get("cluster_by", "filters"),
        distance=options.get("distance"),
        threshold=options.get("threshold", THRESHOLD),
        decision=model.description.decision_rule,
    )
    with locked(folder) if folder else contextlib.nullcontext():
        kept = _earlier_names(folder, settings) if folder else {}
        record = _study(
            model,
            data,
            rows,
            masks,
            settings,
            kept | names,
            folder,
            options.get("images", True),
            reporter,
        )
        if folder:
            with committing(folder) as commit:
                write_concept_views(record, commit)
                record.write(commit)
    return record


def _earlier_names(folder: Path, settings: ConceptSettings) -> dict[str, str]:
    if not (folder / CONCEPTS).exists():
        return {}
    earlier = ConceptRecord.read(folder).summary
    if changed := changed_fields(earlier.settings, settings):
        raise InputError(
            f"{folder} holds other concepts (not the same {', '.join(changed)}). Choose another folder."
        )
    return {concept.id.casefold(): concept.name for concept in earlier.concepts if concept.name}


def _study(
    model: Model,
    data: Prepared,
    rows: list[int],
    masks: Masks | None,
    settings: ConceptSettings,
    names: dict[str, str],
    folder: Path | None,
    with_pictures: bool,
    reporter: Reporter,
) -> ConceptRecord:
    inputs = data.inputs.subset(rows)
    ids = data.dataset.ids
    ranges = measure.ranges(model, inputs, reporter)
    affordable = np.clip(
        GRAPH_BUDGET / max(model.description.cost, 1), FEWEST_GRAPH_IMAGES, MOST_POINTS
    )
    points = measure.Points(model, data.inputs.subset(rows[: int(affordable)]), settings.seed)
    formations, concepts = form_concepts(model, ranges, points.values, settings, reporter)
    concepts = named(concepts, names)
    with reporter.task("Finding each concept's patches", len(rows)) as advance:
        best = top_peaks(
            model, inputs, [measure.channels_of(x) for x in concepts], PATCHES, advance
        )
    best = [[replace(peak, row=rows[peak.row]) for peak in found] for found in best]
    detectors = measure.dissect(model, data, rows, masks, ranges, reporter) if masks else []
    concepts = [
        concept.model_copy(
            update={
                "peak": found[0].value if found else 0.0,
                "images": [ids[x.row] for x in found],
                "detects": detected(concept, detectors),
            }
        )
        for concept, found in zip(concepts, best, strict=True)
    ]

    links = list(measure.links(model, points, concepts, reporter))
    last = [concept for concept in concepts if concept.layer == model.chosen[-1]]
    with reporter.task("Linking concepts to classes", None):
        totals = measure.class_totals(
            model, inputs, [measure.channels_of(x) for x in last], CHECKED_IMAGES
        )
    class_edges = [
        ClassEdge(source=concept.id, class_index=index, weight=fall)
        for index in sorted(totals)
        for concept, fall in zip(last, totals[index].falls.tolist(), strict=True)
    ]
    edges = [edge for link in links for edge in edges_of(link, settings.threshold)]
    found = trails.best_trails(concepts, edges, class_edges, settings.threshold)
    widths = trails.thresholds(concepts, links, class_edges)
    examples = {index: [rows[row] for _, row in own.best] for index, own in totals.items()}
    labelled = set(data.labels.tolist())
    with_trail = {trail.class_index for trail in found}
    info = model.transport.info
    summary = ConceptSummary(
        settings=settings,
        reading=data.reading,
        model_path=place_of(model.files.paths[MAIN_PART], folder or Path()),
        input_range=data.input_range,
        versions={"client": version("weaklink"), **dict(sorted(info.versions.items()))},
        device=info.device,
        segmentation=bool(model.description.pixel_classes),
        classes=data.names,
        layers=model.layers,
        images=len(rows),
        graph_images=points.inputs.count,
        formations=formations,
        concepts=concepts,
        links=links,
        edges=edges,
        class_edges=class_edges,
        predicted=[
            ClassFound(
                class_index=index, images=totals[index].images, example=ids[examples[index][0]],
                threshold=None if index in with_trail else widths.get(index),
            )
            for index in sorted(totals, key=lambda i: (i not in labelled, -totals[i].images, totals[i].totals[0, 1], i))
        ],
        trails=found,
        detectors=detectors,
        notes=reporter.notes,
        warnings=reporter.warnings,
    )  # fmt: skip
    with reporter.task("Checking the trails", None):
        summary = summary.model_copy(update={"trails": checked(model, data, summary, examples)})
        firsts = {index: own[0] for index, own in examples.items()}
        summary, class_maps = with_support(model, data, summary, firsts, reporter)
        pictures = (
            take_pictures(model, data, summary, best, points.values, firsts, class_maps)
            if with_pictures
            else {}
        )
    return ConceptRecord(summary, pictures)
