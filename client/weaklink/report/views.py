"""Write an audit's report and its exports."""

import csv
import io
import math
from pathlib import PurePath
from typing import IO, Any

import pyarrow as pa

from weaklink.progress import printable
from weaklink.record.commit import Commit
from weaklink.record.folder import EXPORTS, REPORT, Record
from weaklink.record.schema import Graph, Summary
from weaklink.report import findings
from weaklink.report import selection as keys
from weaklink.report.drawing_views import shown_drawings
from weaklink.report.layout import layered
from weaklink.report.pages import render
from weaklink.report.selection import Selection

CLASS_COLUMNS = ("label", "prediction", "runner_up", "flips_to")


def write_views(record: Record, commit: Commit) -> None:
    summary = record.summary
    selection = Selection(record)
    for name, graph in summary.graphs.by_name().items():
        drawing = render("graph.svg", **_drawing(summary, graph, selection))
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
        "audit.html",
        title=PurePath(summary.settings.model_path).name,
        selection=selection,
        panels={panel.channel: index for index, panel in enumerate(selection.channels)},
        pictures=record.pictures,
        keys=keys,
        drawings=shown_drawings(commit.folder),
        words=findings,
        floor=_floor(summary),
        **_drawing(summary, summary.graphs.total, selection),
    )
    commit.text(REPORT, page)


def _floor(summary: Summary) -> float:
    """Where the curves' shared axis starts: a multiple of 20%, so that its quarters are whole."""
    curves = [graph.curve for graph in summary.graphs.by_name().values() if graph.curve]
    lowest = min((x for curve in curves for x in curve.accuracy + curve.random_accuracy), default=0)
    return min(math.floor(lowest * 5) / 5, 0.8)


def _drawing(summary: Summary, graph: Graph, selection: Selection) -> dict[str, Any]:
    drawn = set(selection.graph_channels).intersection(graph.channels)
    columns = [
        [x for x in graph.channels if x[0] == layer.tensor and x in drawn]
        for layer in summary.layers
    ]
    edges = [(x.source, x.target) for x in graph.edges if x.source in drawn and x.target in drawn]
    kinds: dict[object, str] = {}
    for kind, own in list(summary.graphs.by_name().items())[:2]:
        if graph is summary.graphs.total or graph is own:
            for part in [*own.channels, *((edge.source, edge.target) for edge in own.edges)]:
                kinds[part] = "both" if part in kinds else kind
    return {
        "summary": summary,
        "layout": layered(columns, edges, (160, 50)),
        "edges": edges,
        "kinds": kinds,
        "stability": dict(zip(graph.channels, graph.stability, strict=True)),
        "stable_share": findings.STABLE,
        "left_out": len(graph.channels) - len(drawn),
    }


def _write_graphml(summary: Summary, graph: Graph, file: IO[bytes]) -> None:
    import networkx

    drawn = graph.to_networkx()
    names = {layer.tensor: layer.name for layer in summary.layers}
    for channel, stays in zip(graph.channels, graph.stability, strict=True):
        drawn.nodes[channel].update(layer=printable(channel[0]), stability=stays)
    networkx.write_graphml(networkx.relabel_nodes(drawn, lambda x: f"{names[x[0]]}[{x[1]}]"), file)


def _with_class_names(table: pa.Table, summary: Summary) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = table.to_pylist()
    for row in rows:
        row |= {key: summary.classes[row[key]] for key in CLASS_COLUMNS if row[key] is not None}
    return rows


def as_csv(rows: list[dict[str, Any]], columns: list[str]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets an apostrophe."""

    def inert(value: object) -> object:
        risky = isinstance(value, str) and (
            value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r")
        )
        return f"'{value}" if risky else value

    # Quotes keep a semicolon inside its cell, where that is the spreadsheet's separator.
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([inert(row[column]) for column in columns] for row in rows)])
    return text.getvalue()
