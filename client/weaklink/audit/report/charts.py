"""The report's charts, as the values that `page/templates/charts.html` draws."""

import math
from collections import Counter

from weaklink.audit.confusion.curves import anchored_curve
from weaklink.audit.confusion.flips import split_pair
from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.estimates import UNKNOWN, Accuracy
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.sentences import graph_costs, scored_images
from weaklink.audit.schema import AuditSummary
from weaklink.page.charts import Bar, BarChart, BarRow, Cell, Line, LineChart, Matrix
from weaklink.schema import Interval
from weaklink.wording import counted

# The most rows, and the most columns.
MATRIX_SIDE = 20
# A curve's axis has four steps, of the first of these sizes that is enough.
AXIS_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5)


def cost_chart(figures: Figures) -> BarChart | None:
    links = Links(figures.summary)
    rows = []
    for channel in figures.worst_channels:
        both = (figures.cost(channel), figures.other_cost(channel))
        bars = [Bar(x.value, x.interval, x.in_points, series) for series, x in enumerate(both) if x]
        link = links.channel(channel)
        rows.append(BarRow(link.text, bars, link.address))
    title = f"Points of {figures.summary.words.measure} that one channel costs"
    return BarChart(title, figures.shown_cost_titles, rows) if rows else None


def set_chart(figures: Figures) -> BarChart | None:
    if not figures.set_steps:
        return None
    summary = figures.summary

    def row(label: str, left: Accuracy, address: str = "") -> BarRow:
        return BarRow(label, [Bar(left.value, left.interval, left.as_share)], address)

    rows = [
        row(f"Nothing off, on all {counted(figures.predicted_images, 'image')}", figures.accuracy)
    ]
    named = 0
    for channels, left in figures.set_steps:
        added = " + ".join(map(summary.channel_name, channels[named:]))
        address = Links(summary).channel(channels[-1]).address
        rows.append(row(f"+ {added}" if named else added, left, address))
        named = len(channels)
    title = f"{summary.words.measure.capitalize()} left as the weakest set goes"
    return BarChart(title, [f"On {scored_images(summary)}"], rows, full=1)


def curve_chart(summary: AuditSummary, name: str, graph: Graph) -> LineChart | None:
    """Of changes from the untouched model. There is none if its ends say nothing."""
    untouched = summary.accuracy
    curve = anchored_curve(graph, untouched)
    if curve is None or set(graph_costs(summary, graph)) == {UNKNOWN}:
        return None

    def line(title: str, accuracies: list[float], loss: Interval | None) -> Line:
        changes = [accuracy - untouched for accuracy in accuracies]
        return Line(title, changes, (-loss[1], -loss[0]) if loss else None)

    own = line("The graph", curve.accuracy, graph.loss_interval)
    control = line("As many at random", curve.random_accuracy, graph.random_loss_interval)
    heights = [y for x in (own, control) for y in (*x.values, *(x.last_interval or ()))]
    floor, ceiling = _axis_ends(min(heights), max(heights))
    return LineChart(
        title=f"Change in points as the {name} graph goes",
        axis=f"Share of its {counted(len(graph.channels), 'channel')} that is off",
        ticks=[f"{fraction:.0%}" for fraction in curve.fractions],
        own=own,
        control=control,
        floor=floor,
        ceiling=ceiling,
        is_in_points=True,
    )


def _axis_ends(lowest: float, highest: float) -> Interval:
    """They hold both changes, and 0 is one of the ticks."""
    for step in AXIS_STEPS:
        ceiling = math.ceil(round(highest / step, 9)) * step
        if (floor := ceiling - 4 * step) <= lowest:
            break
    return floor, ceiling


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
