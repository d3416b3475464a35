"""An audit and its parts as outlines, for the terminal and for notebooks. They follow the report's order."""

from collections.abc import Iterator

from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.report import sentences
from weaklink.audit.report.faults import search_coverage
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.findings import findings_of
from weaklink.audit.report.fragility import harmful_set
from weaklink.audit.schema import AuditSummary
from weaklink.outline import Block, Heading, Table, first_rows
from weaklink.wording import listed, share

NAMED_CHANNELS = 8


def of_audit(figures: Figures) -> Iterator[Block]:
    summary = figures.summary
    findings = findings_of(figures)
    for finding in findings.leading:
        yield Heading(finding.headline)
        yield from finding.evidence
        if finding.kind == "tolerance" and (harmful := harmful_set(figures)):
            yield f"The weakest set, in order: {listed(map(summary.channel_name, harmful[0]), NAMED_CHANNELS)}."
        if finding is findings.beside_costs:
            yield from _costs(figures)
        yield from (f"Next: {finding.next_step}", "")
    if findings.tentative:
        yield Heading("Too few images to be sure")
        yield from (" ".join([x.headline, *x.evidence, x.next_step]) for x in findings.tentative)
        yield ""

    yield Heading("What was measured")
    measured = [
        sentences.accuracy(summary),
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
    rows = [
        [
            figures.summary.channel_name(x),
            figures.cost(x).in_points,
            other.in_points if (other := figures.other_cost(x)) else "-",
        ]
        for x in figures.worst_channels
    ]
    yield f"Points of {figures.summary.words.measure} that one channel costs, with 95% intervals:"
    yield Table(["Channel", *(f">{title}" for title in figures.cost_titles)], rows)
    yield sentences.cost_samples(figures)


def of_weakest(figures: Figures) -> Iterator[Block]:
    summary = figures.summary
    yield from _costs(figures)
    if steps := figures.set_steps:
        rows = [[listed(map(summary.channel_name, x), len(x)), left.as_share] for x, left in steps]
        yield f"The weakest set, on {sentences.scored_images(summary)}:"
        yield Table(["Off together", f">{summary.words.measure.capitalize()} left"], rows)


def of_graphs(summary: AuditSummary) -> Iterator[Block]:
    yield Heading("The graphs, which link the channels that cause the same confusions")
    rows = [
        [
            f"{name.capitalize()} graph",
            len(x.channels),
            share(x.accuracy, x.interval),
            share(x.random_accuracy, x.random_interval),
        ]
        for name, x in summary.telling_graphs.items()
        if x.channels
    ]
    if rows:
        yield Table(
            [
                "Turned off",
                ">Channels",
                f">{summary.words.measure.capitalize()}",
                ">As many at random",
            ],
            rows,
        )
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
