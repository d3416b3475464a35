"""A figure with its 95% interval, and how it is put in words. One that says nothing is not given."""

from dataclasses import dataclass

from weaklink.schema import Interval
from weaklink.wording import points_within, share

# An interval says nothing of a change if it allows for none, and is wider than this.
WIDEST_CHANGE = 0.2
# A share says nothing if its interval is wider than this.
WIDEST_SHARE = 0.5
# An error is worth a finding from the first number of cases on, or from the second if those are
# this share of all.
MANY_ERRORS = 5
FEWEST_ERRORS = 3
LARGE_SHARE = 0.1
UNKNOWN = "too few images"


@dataclass(frozen=True)
class Cost:
    """The accuracy that some images lose when channels are off. A gain is negative."""

    value: float
    # This is None if the record holds no interval.
    interval: Interval | None
    images: int

    @property
    def is_above_zero(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    @property
    def is_known(self) -> bool:
        return self.interval is None or tells_from(self.interval, 0)

    @property
    def in_points(self) -> str:
        return points_within(self.value, self.interval) if self.is_known else UNKNOWN


@dataclass(frozen=True)
class Accuracy:
    value: float
    # This is None if the interval would say nothing.
    interval: Interval | None
    images: int

    @property
    def as_share(self) -> str:
        return share(self.value, self.interval)


def tells_from(interval: Interval, unchanged: float) -> bool:
    """Checks that an interval shows a change from this value, or else that any change is small."""
    low, high = interval
    return not low <= unchanged <= high or high - low <= WIDEST_CHANGE


def is_narrow(interval: Interval) -> bool:
    """Checks that a share with this interval says something."""
    return interval[1] - interval[0] <= WIDEST_SHARE


def is_repeated(errors: int, tries: int) -> bool:
    """Checks that an error happens often enough to be more than a stray case."""
    return errors >= MANY_ERRORS or errors >= max(FEWEST_ERRORS, LARGE_SHARE * tries)
