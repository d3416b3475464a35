"""The report of a concepts folder."""

from pathlib import PurePath

from weaklink.concepts.record import ConceptRecord
from weaklink.concepts.schema import ClassEdge, ClassFound, ConceptSummary, Detector
from weaklink.folder.commit import Commit
from weaklink.folder.run_folder import REPORT
from weaklink.page.drawings import shown_drawings
from weaklink.page.layout import Layout, layered
from weaklink.page.render import render

# How many pictures each concept gets, and how many classes and detectors are shown.
PATCHES = 6
REGIONS = 3
CLASSES = 24
DETECTORS = 8

# In the drawing of the graph: a concept's id, or a class index.
Node = str | int


def shown_classes(summary: ConceptSummary) -> list[ClassFound]:
    return summary.predicted[:CLASSES]


def shown_detectors(summary: ConceptSummary) -> list[Detector]:
    return summary.detectors[:DETECTORS]


def write_concepts_report(record: ConceptRecord, commit: Commit) -> None:
    summary = record.summary
    classes = shown_classes(summary)
    indices = [found.class_index for found in classes]
    class_edges = [edge for edge in summary.strong_class_edges if edge.class_index in indices]
    page = render(
        "concepts/report.html",
        title=PurePath(summary.model_path).name,
        summary=summary,
        pictures=record.pictures,
        numbers={concept.id: index for index, concept in enumerate(summary.concepts)},
        layers={layer.tensor: layer for layer in summary.layers},
        classes=classes,
        detectors=shown_detectors(summary),
        ends=class_edges,
        drawings=shown_drawings(commit.folder),
        layout=_layout(summary, indices, class_edges),
    )
    commit.text(REPORT, page)


def _layout(
    summary: ConceptSummary, classes: list[int], class_edges: list[ClassEdge]
) -> Layout[Node]:
    """A column for each layer, and a last one for the classes."""
    columns: list[list[Node]] = [
        [concept.id for concept in summary.concepts if concept.layer == layer.tensor]
        for layer in summary.layers
    ]
    columns.append([*classes])
    edges: list[tuple[Node, Node]] = [(edge.source, edge.target) for edge in summary.edges]
    edges += [(edge.source, edge.class_index) for edge in class_edges]
    column_width = max(min(190, 1120 // len(columns)), 124)
    row_height = 34 if len(classes) < 13 else 26
    return layered(columns, edges, (column_width, row_height), spread=True)
