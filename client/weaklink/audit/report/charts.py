"""The report's charts, as the values that `page/templates/charts.html` draws."""

import math
from collections import Counter

from weaklink.audit.confusion.curves import anchored_curve
from weaklink.audit.confusion.flips import split_pair
from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.figures import Estimate, Figures
from weaklink.audit.report.fragility import harmful_set
from weaklink.audit.report.sentences import scored_images
from weaklink.audit.schema import AuditSummary
from weaklink.page.charts import Bar, BarChart, BarRow, Cell, Line, LineChart, Matrix
from weaklink.wording import counted

# The most rows, and the most columns.
MATRIX_SIDE = 20


def cost_chart(figures: Figures) -> BarChart | None:
    links = Links(figures.summary)
    rows = []
    for channel in figures.worst_channels:
        both = (figures.cost(channel), figures.other_cost(channel))
        bars = [Bar(x.value, x.interval, x.in_points, series) for series, x in enumerate(both) if x]
        link = links.channel(channel)
        rows.append(BarRow(link.text, bars, link.address))
    title = f"Points of {figures.summary.words.measure} that one channel costs"
    return BarChart(title, figures.cost_titles, rows) if rows else None


def set_chart(figures: Figures) -> BarChart | None:
    if not harmful_set(figures):
        return None
    summary = figures.summary

    def row(label: str, left: Estimate, address: str = "") -> BarRow:
        return BarRow(label, [Bar(left.value, left.interval, left.as_share)], address)

    rows = [row("Nothing off", figures.accuracy)]
    for channels, left in figures.set_steps:
        link = Links(summary).channel(channels[-1])
        first = summary.channel_name(channels[0]) if len(channels) == 2 else ""
        rows.append(row(f"{first} + {link.text}".strip(), left, link.address))
    title = f"{summary.words.measure.capitalize()} left as the weakest set goes"
    return BarChart(title, [f"On {scored_images(summary)}"], rows, full=1)


def curve_chart(summary: AuditSummary, name: str, graph: Graph) -> LineChart | None:
    if (curve := anchored_curve(graph, summary.accuracy)) is None:
        return None
    lowest = min(
        *curve.accuracy,
        *curve.random_accuracy,
        *(graph.interval or ()),
        *(graph.random_interval or ()),
    )
    return LineChart(
        title=f"{summary.words.measure.capitalize()} as the {name} graph goes",
        axis=f"Share of its {counted(len(graph.channels), 'channel')} that is off",
        ticks=[f"{fraction:.0%}" for fraction in curve.fractions],
        own=Line("The graph", curve.accuracy, graph.interval),
        control=Line("As many at random", curve.random_accuracy, graph.random_interval),
        # A multiple of 20%, so that the axis's quarters are whole.
        floor=min(math.floor(lowest * 5) / 5, 0.8),
    )


def part_chart(summary: AuditSummary, name: str, graph: Graph) -> BarChart | None:
    if (part := graph.part) is None:
        return None
    both = {
        f"Of the {name} graph": Estimate(part.accuracy, part.interval, part.images),
        "At random": Estimate(part.random_accuracy, part.random_interval, part.images),
    }
    rows = [BarRow(label, [Bar(x.value, x.interval, x.as_share)]) for label, x in both.items()]
    title = f"{summary.words.measure.capitalize()} with {counted(part.channels, 'channel')} off"
    return BarChart(title, [f"On {counted(part.images, 'scored image')}"], rows, full=1)


def matrices(figures: Figures) -> list[Matrix]:
    """Of the untouched model's errors, and of flips. They have the same classes, so that they compare."""
    summary = figures.summary
    pairs = figures.pairs
    rows, columns = _matrix_classes(pairs.errors + pairs.violated)
    links = Links(summary)

    def matrix(title: str, legend: str, counts: Counter[int]) -> Matrix:
        cells = []
        for pair, images in counts.items():
            label, other = split_pair(pair)
            if label in rows and other in columns:
                link = links.pair(label, other)
                cells.append(
                    Cell(
                        rows.index(label),
                        columns.index(other),
                        images,
                        f"{link.text}: {counted(images, 'image')}",
                        link.address,
                    )
                )
        cells.sort(key=lambda cell: (cell.row, cell.column))
        names = summary.names
        return Matrix(
            title, legend, [names[x] for x in rows], [names[x] for x in columns], cells, len(counts)
        )

    swept = counted(summary.counts.swept, "swept image")
    source = "Row: true class" if summary.labelled else "Row: untouched"
    found = [
        (
            f"Errors, in {counted(figures.predicted_images, 'image')}",
            f"{source}. Column: taken for.",
            pairs.errors,
        ),
        (f"One channel away, in {swept}", f"{source}. Column: flips to.", pairs.violated),
    ]
    return [matrix(*own) for own in found if own[2]]


def _matrix_classes(counts: Counter[int]) -> tuple[list[int], list[int]]:
    """The rows and the columns: every class that is confused, or else those of the commonest pairs."""
    pairs = [split_pair(pair) for pair, _ in counts.most_common()]
    involved = sorted({index for pair in pairs for index in pair})
    if len(involved) <= MATRIX_SIDE:
        return involved, involved
    rows = set[int]()
    columns = set[int]()
    for label, other in pairs:
        if (label in rows or len(rows) < MATRIX_SIDE) and (
            other in columns or len(columns) < MATRIX_SIDE
        ):
            rows.add(label)
            columns.add(other)
    return sorted(rows), sorted(columns)
