"""The values of a line chart and of a bar chart. `templates/charts.html` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass

from weaklink.schema import Interval


@dataclass(frozen=True)
class Line:
    name: str
    # There is one fraction for each tick.
    values: Sequence[float]
    # The last value's 95% interval is drawn beside the line.
    last_interval: Interval | None = None


@dataclass(frozen=True)
class LineChart:
    """A line, beside a dashed control that shows what chance would give."""

    title: str
    axis: str
    ticks: Sequence[str]
    own: Line
    control: Line
    # The vertical axis runs between these.
    floor: float = 0
    ceiling: float = 1
    # The values are changes, which are shown in points and not as percentages.
    is_in_points: bool = False


@dataclass(frozen=True)
class Bar:
    value: float
    interval: Interval | None
    text: str
    # The bar has the colour of this entry in the chart's legend.
    series: int = 0


@dataclass(frozen=True)
class BarRow:
    label: str
    bars: Sequence[Bar]
    # The label links to this place in the page.
    address: str = ""


@dataclass(frozen=True)
class BarChart:
    title: str
    legend: Sequence[str]
    rows: Sequence[BarRow]
    # A bar of full length has this value.
    full: float

    @property
    def has_intervals(self) -> bool:
        return any(bar.interval for row in self.rows for bar in row.bars)
