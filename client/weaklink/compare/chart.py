"""The chart of the error along the network, with the causes marked. report.html draws it."""

import math
from dataclasses import dataclass

from weaklink.compare.causes_record import Diagnosis

# The vertical axis is logarithmic, and spans this many powers of ten.
DECADES = 4
# Only so many causes get their number in the chart. The rest get a plain mark.
NUMBERED_CAUSES = 9


@dataclass(frozen=True)
class Point:
    """One tensor. `x` runs from 0 at the input to 1, and a height from 0 at the axis's foot to 1."""

    tensor: str
    x: float
    height: float
    local_height: float
    text: str
    # This is its place among the causes, counted from 1, or 0 if it is none.
    cause: int

    @property
    def is_numbered(self) -> bool:
        return 0 < self.cause <= NUMBERED_CAUSES


@dataclass(frozen=True)
class ErrorChart:
    points: list[Point]
    # Each tick has a height and a text.
    ticks: list[tuple[float, str]]


def error_chart(diagnosis: Diagnosis) -> ErrorChart | None:
    """Lays the errors out, if there are any. An error that is not finite is drawn at the top."""
    if not (tensors := diagnosis.errors):
        return None
    errors = [x for each in tensors for x in (each.error, each.local_error) if x]
    top = math.ceil(math.log10(max(errors, default=1)))
    top += any(None in (each.error, each.local_error) for each in tensors)
    foot = top - DECADES

    def height(error: float | None) -> float:
        return 1 if error is None else (math.log10(max(error, 10.0**foot)) - foot) / (top - foot)

    numbers: dict[str, int] = {}
    for number, cause in enumerate(diagnosis.causes, 1):
        numbers.setdefault(cause.tensor, number)
    points = [
        Point(
            tensor=each.tensor,
            x=(place + 0.5) / len(tensors),
            height=height(each.error),
            local_height=height(each.local_error),
            text=f"{_percent(each.error)} in all, and {_percent(each.local_error)} by itself",
            cause=numbers.get(each.tensor, 0),
        )
        for place, each in enumerate(tensors)
    ]
    ticks = [(height(10.0**power), _percent(10.0**power)) for power in range(foot, top + 1)]
    ticks[0] = 0, f"≤ {ticks[0][1]}"
    return ErrorChart(points, ticks)


def _percent(error: float | None) -> str:
    if error is None:
        return "not finite"
    return f"{error:,.0%}" if 1 <= error < 1e4 else f"{100 * error:.2g}%"
