"""An audit and its parts as outlines, for the terminal and for notebooks. They follow the report's order."""

from collections.abc import Iterator

from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.report import fragility, sentences
from weaklink.audit.report.faults import search_coverage
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.finding import STAND_INS, Paths
from weaklink.audit.report.findings import findings_of
from weaklink.audit.schema import AuditSummary
from weaklink.outline import Block, Command, Heading, Table, first_rows
from weaklink.wording import listed

NAMED_CHANNELS = 8


def of_audit(figures: Figures, paths: Paths = STAND_INS) -> Iterator[Block]:
    summary = figures.summary
    findings = findings_of(figures, paths)
    for finding in findings.leading:
        yield Heading(finding.headline)
        yield from finding.evidence
        if finding.kind == "tolerance" and figures.set_steps:
            names = listed(map(summary.channel_name, figures.set_steps[-1][0]), NAMED_CHANNELS)
            images = sentences.scored_images(summary)
            yield f"The weakest set, in order: {names}. What it leaves is measured on {images}."
        if finding is findings.beside_costs:
            yield from _costs(figures)
        yield f"Next: {finding.next_step}"
        if finding.command:
            yield Command(finding.command)
        yield ""
    if findings.tentative:
        yield Heading("Too few images to be sure")
        yield from (" ".join([x.headline, *x.evidence, x.next_step]) for x in findings.tentative)
        yield ""

    yield Heading("What was measured")
    measured = [
        sentences.accuracy(figures),
        sentences.untouched(summary),
        sentences.shipping(summary),
        sentences.flip_counts(summary),
    ]
    yield from filter(None, [*measured, *sentences.cautions(summary), search_coverage(summary)])
    yield ""
    yield from of_graphs(summary)


def _costs(figures: Figures) -> Iterator[Block]:
    if not figures.worst_channels:
        return
    headers = ["Channel", *(f">{title}" for title in figures.shown_cost_titles)]
    rows = [
        [
            figures.summary.channel_name(x),
            figures.cost(x).in_points,
            other.in_points if (other := figures.other_cost(x)) else "-",
        ][: len(headers)]
        for x in figures.worst_channels
    ]
    yield f"Points of {figures.summary.words.measure} that one channel costs, with 95% intervals:"
    yield Table(headers, rows)
    yield sentences.cost_samples(figures)


def of_weakest(figures: Figures) -> Iterator[Block]:
    summary = figures.summary
    yield from _costs(figures)
    if steps := figures.set_steps:
        rows = [[listed(map(summary.channel_name, x), len(x)), left.as_share] for x, left in steps]
        yield f"The weakest set, on {sentences.scored_images(summary)}:"
        yield Table(["Off together", f">{summary.words.measure.capitalize()} left"], rows)
    else:
        yield from fragility.of_unsure_set(figures)


def of_graphs(summary: AuditSummary) -> Iterator[Block]:
    yield Heading("The graphs, which link the channels that cause the same confusions")
    rows = [
        [f"{name.capitalize()} graph", len(graph.channels), *sentences.graph_costs(summary, graph)]
        for name, graph in summary.telling_graphs.items()
        if graph.channels
    ]
    if rows:
        yield f"Points of {summary.words.measure} that each costs, on {sentences.scored_images(summary)}:"
        yield Table(["Turned off", ">Channels", ">The graph", ">As many at random"], rows)
    for name, graph in summary.telling_graphs.items():
        if name != "total":
            yield sentences.graph_verdict(summary, name, graph)


def of_graph(summary: AuditSummary, name: str, graph: Graph) -> Iterator[Block]:
    yield sentences.graph_verdict(summary, name, graph)
    if graph.channels:
        rows = list(zip(graph.channels, graph.stability, strict=False))
        yield from first_rows(
            ["Channel", ">Stays in resamples"],
            rows,
            lambda x: (summary.channel_name(x[0]), f"{x[1]:.0%}"),
        )
