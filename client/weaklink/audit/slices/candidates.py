"""The slices that are worth testing, and how much of the budget for false alarms each one gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.slices.schema import SliceKind

End = Literal["low", "high"]
ENDS: tuple[End, ...] = ("low", "high")
# A slice needs this many images, and so does the rest of the data.
FEWEST_IMAGES = 5
# Ordered values are cut at these shares from each end, with these priorities.
CUTS = {0.1: 1.0, 0.2: 0.1, 0.05: 0.1, 0.33: 0.1, 0.5: 0.1, 0.15: 0.05, 0.02: 0.05, 0.01: 0.05}


@dataclass(frozen=True)
class Candidate:
    """A slice that is yet to be tested. `Slice` describes the fields that the two share."""

    kind: SliceKind
    by: str
    name: str
    # It lists its images, or its trials if it is by size.
    members: Array
    # Twice the priority halves the p that it needs. The darkest tenth of the images has 1.
    priority: float
    value: str | None = None
    low: float | str | None = None
    high: float | str | None = None
    # Cuts from the same end of the same values lie within each other, so only one is reported.
    end: End | None = None
    # These words give the bounds, if the name does not.
    bounds: str = ""

    @property
    def words(self) -> str:
        return f"{self.name} ({self.bounds})" if self.bounds else self.name

    def is_nested_with(self, other: "Candidate") -> bool:
        is_same_end = (self.kind, self.by, self.end) == (other.kind, other.by, other.end)
        return self is other or (self.end is not None and is_same_end)


@dataclass(frozen=True)
class Tail:
    """The images at one end of some ordered values."""

    members: Array
    priority: float
    # This member lies nearest to the cut.
    edge: int


def can_be_tested(members: int, images: int) -> bool:
    return FEWEST_IMAGES <= members <= images - FEWEST_IMAGES


def tails(values: Array, end: End) -> Iterator[Tail]:
    """Cuts the images' values at each of the CUTS. Equal values stay together, and NaN is in no tail."""
    signed = values if end == "low" else -values
    order = np.argsort(signed, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    # A tail may end wherever the value changes.
    sizes = np.flatnonzero(np.diff(signed[order]) > 0) + 1
    if not len(sizes):
        return
    priorities: dict[int, float] = {}
    for share, priority in CUTS.items():
        nearest = np.abs(np.log(sizes / (share * len(order)))).argmin()
        priorities.setdefault(int(sizes[nearest]), priority)
    for size, priority in priorities.items():
        if can_be_tested(size, len(values)):
            yield Tail(np.sort(order[:size]), priority, int(order[size - 1]))
