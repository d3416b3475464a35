"""The report's charts, as the values that `page/templates/charts.html` draws."""

import math
from collections import Counter

from weaklink.audit.confusion.curves import anchored_curve
from weaklink.audit.confusion.flips import split_pair
from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.misses.schema import Misses
from weaklink.audit.misses.sizes import SIDES
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.estimates import UNKNOWN, Accuracy
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.sentences import graph_costs, scored_images
from weaklink.audit.schema import AuditSummary
from weaklink.page.charts import Bar, BarChart, BarRow, Line, LineChart
from weaklink.schema import Interval
from weaklink.wording import counted

# A confusion matrix has at most this many rows, and as many columns.
MATRIX_SIDE = 20
# Its cell holds a true class, the class that this is taken for, and a number of images.
Cell = tuple[int, int, int]
# A curve's axis has four steps, of the first of these sizes that is enough.
AXIS_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5)


def size_chart(misses: Misses) -> BarChart:
    """Charts a detector's recall for each size of object that the labels have."""
    medium, large = (f"{side} by {side}" for side in SIDES)
    labels = {
        "small": f"Small: an area under {medium}",
        "medium": "Medium",
        "large": f"Large: an area of {large} or more",
    }
    rows = []
    for entry in (entry for entry in misses.by_size if entry.targets):
        recall = entry.found / entry.targets
        text = f"{entry.found:,} of {entry.targets:,} ({recall:.0%})"
        rows.append(BarRow(labels[entry.size], [Bar(recall, None, text)]))
    return BarChart("Recall by size", ["Objects found"], rows, full=1)


def cost_chart(figures: Figures) -> BarChart | None:
    """Charts what each of the worst channels costs, in both ways of turning it off where known."""
    rows = []
    for channel in figures.worst_channels:
        costs = filter(None, (figures.costs[channel], figures.other_cost(channel)))
        bars = [Bar(x.value, x.interval, x.in_points, series) for series, x in enumerate(costs)]
        link = Links(figures.summary).channel(channel)
        rows.append(BarRow(link.text, bars, link.address))
    if not rows:
        return None
    title = f"Points of {figures.summary.words.measure} that one channel costs"
    series = max(len(row.bars) for row in rows)
    ends = [bar.interval[1] if bar.interval else bar.value for row in rows for bar in row.bars]
    legend = [figures.cost_title, figures.other_cost_title][:series]
    return BarChart(title, legend, rows, full=max(*ends, 1e-3))


def set_chart(figures: Figures) -> BarChart | None:
    """Charts the accuracy that is left as the weakest set's channels are turned off in turn."""
    if not figures.set_steps:
        return None
    summary = figures.summary

    def row(label: str, left: Accuracy, address: str = "") -> BarRow:
        return BarRow(label, [Bar(left.value, left.interval, left.as_share)], address)

    images = counted(figures.predicted_images, "image")
    rows = [row(f"Nothing off, on all {images}", figures.accuracy)]
    named = 0
    for channels, left in figures.set_steps:
        added = " + ".join(map(summary.channel_name, channels[named:]))
        address = Links(summary).channel(channels[-1]).address
        rows.append(row(f"+ {added}" if named else added, left, address))
        named = len(channels)
    title = f"{summary.words.measure.capitalize()} left as the weakest set goes"
    return BarChart(title, [f"On {scored_images(summary)}"], rows, full=1)


def curve_chart(summary: AuditSummary, name: str, graph: Graph) -> LineChart | None:
    """Charts the change in accuracy as a graph is turned off, unless its ends say nothing."""
    untouched = summary.accuracy
    curve = anchored_curve(graph, untouched)
    if curve is None or set(graph_costs(summary, graph)) == {UNKNOWN}:
        return None

    def line(title: str, accuracies: list[float], loss: Interval | None) -> Line:
        changes = [accuracy - untouched for accuracy in accuracies]
        return Line(title, changes, (-loss[1], -loss[0]) if loss else None)

    measured = line("The graph", curve.accuracy, graph.loss_interval)
    control = line("As many at random", curve.random_accuracy, graph.random_loss_interval)
    heights = [
        y for each in (measured, control) for y in (*each.values, *(each.last_interval or ()))
    ]
    floor, ceiling = _axis_ends(min(heights), max(heights))
    return LineChart(
        title=f"Change in points as the {name} graph goes",
        axis=f"Share of its {counted(len(graph.channels), 'channel')} that is off",
        ticks=[f"{fraction:.0%}" for fraction in curve.fractions],
        own=measured,
        control=control,
        floor=floor,
        ceiling=ceiling,
        is_in_points=True,
    )


def _axis_ends(lowest: float, highest: float) -> Interval:
    """Finds the floor and the ceiling of an axis that holds both changes, and has a tick at 0."""
    for step in AXIS_STEPS:
        ceiling = math.ceil(round(highest / step, 9)) * step
        if (floor := ceiling - 4 * step) <= lowest:
            break
    return floor, ceiling


def matrix_classes(counts: Counter[int]) -> tuple[list[int], list[int]]:
    """Picks the rows and the columns of a confusion matrix, from the count of each class pair.

    They are all the classes that are confused or, if those are too many, those of the commonest pairs.
    """
    pairs = [split_pair(pair) for pair, _ in counts.most_common()]
    involved = sorted({index for pair in pairs for index in pair})
    if len(involved) <= MATRIX_SIDE:
        return involved, involved
    rows = set[int]()
    columns = set[int]()
    for label, other in pairs:
        has_row = label in rows or len(rows) < MATRIX_SIDE
        has_column = other in columns or len(columns) < MATRIX_SIDE
        if has_row and has_column:
            rows.add(label)
            columns.add(other)
    return sorted(rows), sorted(columns)


def matrix_cells(counts: Counter[int], rows: list[int], columns: list[int]) -> list[Cell]:
    """Lists the class pairs that lie in these rows and columns, row by row."""
    cells = ((*split_pair(pair), images) for pair, images in counts.items())
    return sorted(cell for cell in cells if cell[0] in rows and cell[1] in columns)
