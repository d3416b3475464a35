"""Write the report of a concepts folder."""

from pathlib import PurePath

from weaklink.record.commit import Commit
from weaklink.record.concepts import ClassFound, ConceptRecord, ConceptSummary, Detector
from weaklink.record.folder import REPORT
from weaklink.report.drawing_views import shown_drawings
from weaklink.report.layout import layered
from weaklink.report.pages import render

PATCHES = 6
REGIONS = 3
CLASSES = 24
DETECTORS = 8


def shown_classes(summary: ConceptSummary) -> list[ClassFound]:
    return summary.predicted[:CLASSES]


def shown_detectors(summary: ConceptSummary) -> list[Detector]:
    return summary.detectors[:DETECTORS]


def write_concept_views(record: ConceptRecord, commit: Commit) -> None:
    summary = record.summary
    classes = shown_classes(record.summary)
    shown = [found.class_index for found in classes]
    ends = [
        x
        for x in summary.class_edges
        if x.class_index in shown and x.weight > summary.settings.threshold
    ]
    columns: list[list[str | int]] = [
        [x.id for x in summary.concepts if x.layer == y.tensor] for y in summary.layers
    ]
    links: list[tuple[str | int, str | int]] = [(x.source, x.target) for x in summary.edges]
    links += [(x.source, x.class_index) for x in ends]
    step = (min(190, 1120 // (len(columns) + 1)), 34 if len(shown) < 13 else 26)
    page = render(
        "concepts.html",
        title=PurePath(summary.model_path).name,
        summary=summary,
        pictures=record.pictures,
        numbers={concept.id: index for index, concept in enumerate(summary.concepts)},
        layers={layer.tensor: layer for layer in summary.layers},
        classes=classes,
        detectors=shown_detectors(summary),
        ends=ends,
        drawings=shown_drawings(commit.folder),
        layout=layered([*columns, [*shown]], links, (max(step[0], 124), step[1]), spread=True),
    )
    commit.text(REPORT, page)
