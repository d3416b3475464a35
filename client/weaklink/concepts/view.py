"""The report of a concepts folder."""

from pathlib import PurePath

from weaklink.concepts import sentences
from weaklink.concepts.graph_view import ConceptGraph
from weaklink.concepts.record import ConceptRecord
from weaklink.page.drawings import shown_drawings
from weaklink.page.render import render
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT

# Each concept gets this many patches and regions, and this many detectors are shown.
PATCHES = 6
REGIONS = 3
DETECTORS = 8


def write_concepts_report(record: ConceptRecord, commit: Commit) -> None:
    summary = record.summary
    page = render(
        "concepts/report.html",
        scripts=["concepts/graph.js"],
        title=PurePath(summary.model_path).name,
        summary=summary,
        pictures=record.pictures,
        numbers={concept.id: index for index, concept in enumerate(summary.concepts)},
        layers={layer.tensor: layer for layer in summary.layers},
        words=sentences,
        detectors=summary.detectors[:DETECTORS],
        drawings=shown_drawings(commit.folder),
        graph=ConceptGraph(summary),
    )
    commit.text(REPORT, page)
