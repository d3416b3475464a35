"""Judge whether a share of a whole data set is within a limit, from a sample stratified by class.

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
from weaklink.gate.findings import Outcome, Shortfall
from weaklink.statistics import effective_size

# The chance that a bound from a sample misses the whole data set's figure.
RISK = 0.002
# A figure from fewer images than this passes only if its 95% bound does.
ENOUGH_IMAGES = 100
# Comparisons allow this much, so that rounding does not put 0.07 above a limit of 0.07.
SLACK = 1e-12

# Gives the least and the most that a figure could be, if its sample grew to so many images a class.
Bounds = Callable[[int], tuple[float, float]]


@dataclass(frozen=True)
class StratifiedShare:
    """The share of a data set's images that show some event. Each array has a value for each class."""

    # How many images the data set has, how many of them were seen, and the events among those.
    sizes: Array
    seen: Array
    events: Array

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
        others = np.maximum(self.seen - self.events, 0)
        return 1 - StratifiedShare(self.sizes, self.seen, others).upper(risk)

    def grown(self, per_class: int) -> "StratifiedShare":
        """Extends the sample to this many images of each class, at the rates seen so far."""
        seen = np.maximum(self.seen, np.minimum(self.sizes, per_class))
        rates = np.where(self.seen > 0, self.events / np.maximum(self.seen, 1), self.estimate)
        return StratifiedShare(self.sizes, seen, rates * seen)

    def bounds(self, per_class: int) -> tuple[float, float]:
        grown = self.grown(per_class)
        return grown.lower(), grown.upper()

    def at_most(self, limit: float) -> Outcome:
        return judge(self.estimate, self.bounds, self, int(self.sizes.sum()), limit)


def _most_events(unseen: int, events: float, size: float, risk: float) -> int:
    # It is slow to import, and an audit of all its images never gets here.
    from scipy import stats

    if size - events < 1e-9:
        return unseen
    chances = stats.betabinom.pmf(np.arange(unseen + 1), unseen, events + 1, size - events)
    return min(int(np.searchsorted(chances.cumsum(), 1 - risk)), unseen)


def judge(
    estimate: float, bounds: Bounds, sample: StratifiedShare, images: int, limit: float
) -> Outcome:
    """Judges whether a figure is at most the limit, in a data set of this many images."""
    low, high = bounds(0)
    if low > limit + SLACK:
        return "failed"
    if high > limit + SLACK:
        return Shortfall(_images_to_settle(bounds, sample, limit), in_the_data=True)
    rate = max(estimate, 0)
    more = images_until(images, lambda count: _small_sample_upper(rate, count) <= limit)
    return Shortfall(more, in_the_data=False) if more else "passed"


def images_until(images: int, is_sure: Callable[[int], bool]) -> int:
    """Counts the images that a small data set lacks, until a test holds or there are enough."""
    counts = range(max(images, 1), ENOUGH_IMAGES)
    return max(next(filter(is_sure, counts), ENOUGH_IMAGES) - images, 0)


def _small_sample_upper(rate: float, images: int) -> float:
    """Gives Clopper and Pearson's one-sided 95% bound."""
    events = rate * images
    return 1.0 if rate >= 1 else float(special.betaincinv(events + 1, images - events, 0.95))


def _images_to_settle(bounds: Bounds, sample: StratifiedShare, limit: float) -> int:
    per_class = max(int(sample.seen.max()), 1)
    while per_class < sample.sizes.max():
        per_class = math.ceil(per_class * 1.25)
        low, high = bounds(per_class)
        if not low <= limit < high:
            break
    return int(sample.grown(per_class).seen.sum() - sample.seen.sum())
