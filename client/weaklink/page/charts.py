"""The values of each kind of chart. `templates/charts.html` draws them, each with its title and legend."""

from collections.abc import Sequence
from dataclasses import dataclass

from weaklink.schema import Interval


@dataclass(frozen=True)
class Line:
    name: str
    # Shares of 1, one for each tick.
    values: Sequence[float]
    last_interval: Interval | None = None


@dataclass(frozen=True)
class LineChart:
    title: str
    axis: str
    ticks: Sequence[str]
    own: Line
    control: Line
    # Where the vertical axis starts and ends.
    floor: float = 0
    ceiling: float = 1
    # Whether the values are changes, which are shown as points and not as percentages.
    is_in_points: bool = False


@dataclass(frozen=True)
class Bar:
    value: float
    interval: Interval | None
    text: str
    # Its place in the chart's legend.
    series: int = 0


@dataclass(frozen=True)
class BarRow:
    label: str
    bars: Sequence[Bar]
    address: str = ""


@dataclass(frozen=True)
class BarChart:
    title: str
    legend: Sequence[str]
    rows: Sequence[BarRow]
    # The value of a bar of full length. By default, the largest that any interval reaches.
    full: float | None = None

    @property
    def longest(self) -> float:
        ends = (
            bar.interval[1] if bar.interval else bar.value for row in self.rows for bar in row.bars
        )
        return self.full or max(*ends, 1e-3)


@dataclass(frozen=True)
class Cell:
    row: int
    column: int
    count: int
    title: str
    address: str


@dataclass(frozen=True)
class Matrix:
    title: str
    legend: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Sequence[Cell]
    # How many cells there would be, if it had every row and column.
    all_cells: int
