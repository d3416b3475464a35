"""Write an audit's report and its exports."""

from pathlib import PurePath
from typing import Any

import pyarrow as pa

from weaklink.audit.confusion import tables
from weaklink.audit.confusion.weights import swept_weights
from weaklink.audit.record import EXPORTS, AuditRecord
from weaklink.audit.report import charts, keys, sentences
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.embedded import EmbeddedDictionary
from weaklink.audit.report.faults import search_coverage
from weaklink.audit.report.featured import IMAGES, Featured
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.findings import findings_of
from weaklink.audit.report.graph_views import GraphDrawing, drawing_of, write_graphml
from weaklink.audit.schema import AuditSummary
from weaklink.page.drawings import shown_drawings
from weaklink.page.render import render
from weaklink.page.spreadsheet import as_csv
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT

# Each uses what those before it define.
SCRIPTS = [
    f"audit/report/explorer/{name}.js"
    for name in ("data", "elements", "tables", "views", "search", "router")
]
CLASS_COLUMNS = ("label", "prediction", "runner_up", "flips_to")


def write_audit_report(record: AuditRecord, commit: Commit) -> None:
    summary = record.summary
    figures = Figures(record)
    featured = Featured(figures)
    graphs = {
        name: drawing_of(summary, graph, featured.ranks)
        for name, graph in summary.graphs.by_name().items()
    }
    _write_exports(figures, featured, graphs, commit)

    drawings = shown_drawings(commit.folder)
    dictionary = EmbeddedDictionary(
        figures, featured, {name: x for name, (entry, x) in drawings.items() if entry.rose}
    )
    page = render(
        "audit/report/report.html",
        scripts=SCRIPTS,
        title=PurePath(summary.settings.model_path).name,
        summary=summary,
        figures=figures,
        findings=findings_of(figures),
        featured=featured,
        shown_images=IMAGES,
        graphs=graphs,
        dictionary=dictionary,
        links=Links(summary),
        pictures=record.pictures,
        drawings=drawings,
        search_coverage=search_coverage(summary),
        charts=charts,
        keys=keys,
        words=sentences,
    )
    commit.text(REPORT, page)


def _write_exports(
    figures: Figures, featured: Featured, graphs: dict[str, GraphDrawing], commit: Commit
) -> None:
    summary = figures.summary
    for name, graph in summary.graphs.by_name().items():
        svg = render(
            "audit/report/graph.svg",
            summary=summary,
            name=name,
            drawing=graphs[name],
            words=sentences,
            links=None,
        )
        commit.text(f"{EXPORTS}/{name}.svg", svg)
        with commit.file(f"{EXPORTS}/{name}.graphml") as file:
            write_graphml(summary, graph, file)
    channels = tables.channel_table(figures.flips, summary.layers, swept_weights(figures.record))
    commit.text(f"{EXPORTS}/channels.csv", as_csv(channels.to_pylist(), channels.column_names))
    for name, table in (("fragile_images", featured.fragile), ("suspect_labels", featured.suspect)):
        columns = table.drop_columns("hash").column_names
        commit.text(f"{EXPORTS}/{name}.csv", as_csv(_with_class_names(table, summary), columns))


def _with_class_names(table: pa.Table, summary: AuditSummary) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows:
        row |= {key: summary.names[row[key]] for key in CLASS_COLUMNS if row.get(key) is not None}
    return rows
