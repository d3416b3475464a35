"""Write an audit's report and its exports."""

import math
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from weaklink.audit.record import EXPORTS, AuditRecord
from weaklink.audit.report import selection as keys
from weaklink.audit.report import sentences
from weaklink.audit.report.selection import Selection
from weaklink.audit.schema import AuditSummary, Graph
from weaklink.folder.commit import Commit
from weaklink.folder.run_folder import REPORT
from weaklink.page.drawings import shown_drawings
from weaklink.page.layout import layered
from weaklink.page.render import render
from weaklink.page.spreadsheet import as_csv
from weaklink.wording import printable

CLASS_COLUMNS = ("label", "prediction", "runner_up", "flips_to")


def write_audit_report(record: AuditRecord, commit: Commit) -> None:
    summary = record.summary
    selection = Selection(record)
    for name, graph in summary.graphs.by_name().items():
        drawing = render("audit/report/graph.svg", **_drawing(summary, graph, selection))
        commit.text(f"{EXPORTS}/{name}.svg", drawing)
        with commit.file(f"{EXPORTS}/{name}.graphml") as file:
            _write_graphml(summary, graph, file)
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
        floor=_floor(summary),
        **_drawing(summary, summary.graphs.total, selection),
    )
    commit.text(REPORT, page)


def _floor(summary: AuditSummary) -> float:
    """Where the curves' shared axis starts: a multiple of 20%, so that its quarters are whole."""
    curves = [graph.curve for graph in summary.graphs.by_name().values() if graph.curve]
    lowest = min((x for curve in curves for x in curve.accuracy + curve.random_accuracy), default=0)
    return min(math.floor(lowest * 5) / 5, 0.8)


def _drawing(summary: AuditSummary, graph: Graph, selection: Selection) -> dict[str, Any]:
    drawn = set(selection.graph_channels).intersection(graph.channels)
    columns = [
        [x for x in graph.channels if x[0] == layer.tensor and x in drawn]
        for layer in summary.layers
    ]
    edges = [(x.source, x.target) for x in graph.edges if x.source in drawn and x.target in drawn]
    kinds: dict[object, str] = {}
    for kind, own in summary.graphs.by_kind().items():
        if graph is summary.graphs.total or graph is own:
            for part in [*own.channels, *((edge.source, edge.target) for edge in own.edges)]:
                kinds[part] = "both" if part in kinds else kind
    return {
        "summary": summary,
        "layout": layered(columns, edges, (160, 50)),
        "edges": edges,
        "kinds": kinds,
        "stability": dict(zip(graph.channels, graph.stability, strict=True)),
        "stable_share": sentences.STABLE,
        "left_out": len(graph.channels) - len(drawn),
    }


def _write_graphml(summary: AuditSummary, graph: Graph, file: IO[bytes]) -> None:
    import networkx

    drawn = graph.to_networkx()
    names = {layer.tensor: layer.name for layer in summary.layers}
    for channel, stays in zip(graph.channels, graph.stability, strict=True):
        drawn.nodes[channel].update(layer=printable(channel[0]), stability=stays)
    networkx.write_graphml(networkx.relabel_nodes(drawn, lambda x: f"{names[x[0]]}[{x[1]}]"), file)


def _with_class_names(table: pa.Table, summary: AuditSummary) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows:
        row |= {key: summary.classes[row[key]] for key in CLASS_COLUMNS if row[key] is not None}
    return rows
