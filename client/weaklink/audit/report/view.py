"""Write an audit's report and its exports."""

import math
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from weaklink.audit.record import EXPORTS, AuditRecord
from weaklink.audit.report import selection as keys
from weaklink.audit.report import sentences
from weaklink.audit.report.graph_views import drawing_of, write_graphml
from weaklink.audit.report.leads import leads, search_coverage
from weaklink.audit.report.selection import Selection
from weaklink.audit.schema import AuditSummary
from weaklink.folder.commit import Commit
from weaklink.folder.run_folder import REPORT
from weaklink.page.drawings import shown_drawings
from weaklink.page.render import render
from weaklink.page.spreadsheet import as_csv

CLASS_COLUMNS = ("label", "prediction", "runner_up", "flips_to")


def write_audit_report(record: AuditRecord, commit: Commit) -> None:
    summary = record.summary
    selection = Selection(record)
    for name, graph in summary.graphs.by_name().items():
        drawing = render(
            "audit/report/graph.svg", **drawing_of(summary, graph, selection.graph_channels)
        )
        commit.text(f"{EXPORTS}/{name}.svg", drawing)
        with commit.file(f"{EXPORTS}/{name}.graphml") as file:
            write_graphml(summary, graph, file)
    channels = selection.channel_table
    commit.text(f"{EXPORTS}/channels.csv", as_csv(channels.to_pylist(), channels.column_names))
    for name, table in (
        ("fragile_images", selection.fragile),
        ("suspect_labels", selection.suspect),
    ):
        columns = table.drop_columns("hash").column_names
        commit.text(f"{EXPORTS}/{name}.csv", as_csv(_with_class_names(table, summary), columns))
    page = render(
        "audit/report/report.html",
        title=PurePath(summary.settings.model_path).name,
        selection=selection,
        panels={panel.channel: index for index, panel in enumerate(selection.channels)},
        pictures=record.pictures,
        keys=keys,
        drawings=shown_drawings(commit.folder),
        words=sentences,
        leads=leads(summary),
        search_coverage=search_coverage(summary),
        floor=_floor(summary),
        **drawing_of(summary, summary.graphs.total, selection.graph_channels),
    )
    commit.text(REPORT, page)


def _floor(summary: AuditSummary) -> float:
    """Where the curves' shared axis starts: a multiple of 20%, so that its quarters are whole."""
    curves = [graph.curve for graph in summary.graphs.by_name().values() if graph.curve]
    lowest = min((x for curve in curves for x in curve.accuracy + curve.random_accuracy), default=0)
    return min(math.floor(lowest * 5) / 5, 0.8)


def _with_class_names(table: pa.Table, summary: AuditSummary) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows:
        row |= {key: summary.names[row[key]] for key in CLASS_COLUMNS if row.get(key) is not None}
    return rows
