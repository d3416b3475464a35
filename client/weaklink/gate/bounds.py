"""Whether a share of the whole data set is within a limit, from a sample stratified by class.

The images that were seen are counted exactly. The count among the others is bounded by a
beta-binomial, which is the exact hypergeometric bound for a plain random sample. Unequal weights
enter through Kish's effective size. A class of which no image was seen could hold anything.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.gate.findings import Shortfall, Status
from weaklink.statistics import effective_size

# The chance that a bound from a sample misses the whole data set's figure.
RISK = 0.002
# A figure from fewer images than this passes only if its 95% bound does.
ENOUGH_IMAGES = 100
# So that 0.07 is not above a limit of 0.07 by rounding.
SLACK = 1e-12


@dataclass(frozen=True)
class Share:
    """Each array has a value for each class."""

    sizes: Array
    seen: Array
    # Among those seen.
    events: Array

    @property
    def is_complete(self) -> bool:
        return bool((self.seen >= self.sizes).all())

    @property
    def estimate(self) -> float:
        covered = self.seen > 0
        rates = self.events[covered] / self.seen[covered]
        return float(np.average(rates, weights=self.sizes[covered])) if covered.any() else 0.0

    def upper(self, risk: float = RISK) -> float:
        unseen = self.sizes - self.seen
        most = self.events.sum() + unseen[self.seen == 0].sum()
        partial = (self.seen > 0) & (unseen > 0)
        if partial.any():
            seen = self.seen[partial]
            unseen = unseen[partial]
            rate = np.average(self.events[partial] / seen, weights=unseen)
            size = effective_size(np.repeat(unseen / seen, seen))
            most += _most_events(int(unseen.sum()), rate * size, size, risk)
        return float(most / self.sizes.sum())

    def lower(self, risk: float = RISK) -> float:
        return 1 - Share(self.sizes, self.seen, self.seen - self.events).upper(risk)

    def grown(self, per_class: int) -> "Share":
        """As it would be with up to this many images of each class, if the rates stayed."""
        seen = np.maximum(self.seen, np.minimum(self.sizes, per_class))
        rates = np.where(self.seen > 0, self.events / np.maximum(self.seen, 1), self.estimate)
        return Share(self.sizes, seen, rates * seen)


def _most_events(unseen: int, events: float, size: float, risk: float) -> int:
    from scipy import stats

    if size - events < 1e-9:
        return unseen
    chances = stats.betabinom.pmf(np.arange(unseen + 1), unseen, events + 1, size - events)
    return min(int(np.searchsorted(chances.cumsum(), 1 - risk)), unseen)


def small_sample_upper(rate: float, images: float) -> float:
    """Clopper and Pearson's one-sided 95% bound."""
    events = rate * images
    return 1.0 if rate >= 1 else float(special.betaincinv(events + 1, images - events, 0.95))


def images_to_be_sure(rate: float, images: int, limit: float) -> int:
    """How many more images a rate within its limit needs, before so few can be trusted."""
    enough = (
        n for n in range(max(images, 1), ENOUGH_IMAGES) if small_sample_upper(rate, n) <= limit
    )
    return max(next(enough, ENOUGH_IMAGES) - images, 0)


# From a function that grows each share, to the least and the most that a figure could be.
Bounds = Callable[[Callable[[Share], Share]], tuple[float, float]]


def judge(
    estimate: float, bounds: Bounds, sample: Share, images: int, limit: float
) -> tuple[Status, Shortfall | None]:
    """Whether a figure is at most the limit. It is a share of `images` in the whole data set."""
    low, high = bounds(lambda share: share)
    if low > limit + SLACK:
        return "failed", None
    if high > limit + SLACK:
        return "undecided", Shortfall(_images_to_settle(bounds, sample, limit), in_the_data=True)
    if more := images_to_be_sure(max(estimate, 0), images, limit):
        return "undecided", Shortfall(more, in_the_data=False)
    return "passed", None


def _images_to_settle(bounds: Bounds, sample: Share, limit: float) -> int:
    per_class = max(int(sample.seen.max()), 1)
    largest = int(sample.sizes.max())
    while per_class < largest:
        per_class = math.ceil(per_class * 1.25)
        low, high = bounds(lambda share, n=per_class: share.grown(n))  # type: ignore[misc]
        if not low <= limit < high:
            break
    return int(sample.grown(per_class).seen.sum() - sample.seen.sum())


def judge_share(share: Share, limit: float) -> tuple[Status, Shortfall | None]:
    def bounds(grow: Callable[[Share], Share]) -> tuple[float, float]:
        return grow(share).lower(), grow(share).upper()

    return judge(share.estimate, bounds, share, int(share.sizes.sum()), limit)
