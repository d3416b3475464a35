"""Find the loosest threshold at which an accuracy holds on new images, by Learn then Test.

The candidates are fixed before the held-out images are looked at. For each, the held-out images
that it keeps are a random sample of all that it would keep. So an exact binomial test can reject
"its accuracy is below the target". The tests run from the strictest candidate to the loosest, by
the fallback procedure: a few candidates start with a share of the risk, and a test that rejects
hands its share on to the next. The chance of any false rejection is then at most the whole risk.

The method is from arXiv:2110.01052. Every value and threshold here is signed, so that a higher one
is more trusted.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink.arrays import Array

# The chance that the labelled images are so lucky that a guarantee is false.
RISK = 0.05
# This share of the images, up to this many, chooses the score and the candidates.
CHOOSING_SHARE = 0.25
MOST_CHOOSING = 2000
MOST_CANDIDATES = 200
# The first start keeps this many times the fewest images that can prove the target, and each later
# start keeps this many times as many as the one before.
FIRST_START = 1.5
START_GROWTH = 3
# A count exceeds its mean by this many standard deviations in one draw of five.
BAD_LUCK = 0.84
MOST_LABELS = 10**7


@dataclass(frozen=True)
class Counts:
    """How many of some images each threshold keeps, and how many of those are wrong: [thresholds]."""

    images: int
    kept: Array
    wrong: Array

    @classmethod
    def at(cls, thresholds: Array, values: Array, is_right: Array) -> "Counts":
        def reaching(some: Array) -> Array:
            return np.asarray(len(some) - np.searchsorted(np.sort(some), thresholds))

        return cls(len(values), reaching(values), reaching(values[~is_right]))

    @property
    def shares(self) -> Array:
        return self.kept / max(self.images, 1)

    @property
    def accuracies(self) -> Array:
        """Gives the accuracy on the images kept, which is 0 where none is."""
        return np.asarray((self.kept - self.wrong) / np.maximum(self.kept, 1))


def choosing_count(images: int) -> int:
    return min(int(images * CHOOSING_SHARE), MOST_CHOOSING)


def fewest_kept(target: float) -> int:
    """Count the images that prove an accuracy if every one of them is right."""
    return math.ceil(math.log(RISK) / math.log(target))


def candidates(values: Array, loosest: float) -> Array:
    """Space thresholds evenly among these values, from the strictest to one that keeps every image.

    Each lies well between two values, so that another runtime's rounding moves no tied images.
    """
    falling = np.sort(values)[::-1]
    steps = min(len(values) // 2, MOST_CANDIDATES)
    places = np.linspace(0, len(values), steps, endpoint=False).astype(int)[1:]
    distinct = np.unique(values)
    above = np.unique(np.searchsorted(distinct, falling[places - 1]))[::-1]
    between = [_short_number(distinct[place - 1], distinct[place]) for place in above if place]
    return np.array([*between, loosest])


def _short_number(low: float, high: float) -> float:
    """Find a number with few digits in the middle half of a gap."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in itertools.count(1))
    return next(number for number in rounded if abs(number - middle) <= (high - low) / 4)


def loosest_proven(choosing: Counts, held_out: Counts, target: float) -> int | None:
    """Give the place of the loosest candidate whose accuracy is proven to reach the target, if any is."""
    p_values = special.bdtr(held_out.wrong, held_out.kept, 1 - target)
    starts = _starts(choosing, held_out.images, target)
    proven = None
    risk = 0.0
    for place, p_value in enumerate(p_values):
        if place in starts:
            risk += RISK / len(starts)
        if risk and p_value <= risk:
            proven = place
        else:
            risk = 0
    return proven


def _starts(choosing: Counts, held_out: int, target: float) -> set[int]:
    """Choose the candidates that have a share of the risk of their own. No held-out label has a say."""
    last = len(choosing.kept) - 1
    starts = set()
    wanted = FIRST_START * fewest_kept(target)
    while wanted < held_out:
        starts.add(min(int(np.searchsorted(choosing.shares * held_out, wanted)), last))
        wanted *= START_GROWTH
    if not starts or choosing.accuracies[last] >= target:
        starts.add(last)
    return starts


def labels_needed(seen: Counts, target: float) -> int | None:
    """Estimate how many labelled images would prove the target, if they went as those seen did."""
    for images in _round_numbers_above(seen.images):
        held_out = images - choosing_count(images)
        kept = np.floor(seen.shares * held_out).astype(int)
        expected = kept * (1 - seen.accuracies)
        wrong = np.minimum(np.ceil(expected + BAD_LUCK * np.sqrt(expected)).astype(int), kept)
        if loosest_proven(seen, Counts(held_out, kept, wrong), target) is not None:
            return images
    return None


def _round_numbers_above(least: int) -> list[int]:
    leads = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)
    numbers = (lead * 10**power for power in range(len(str(MOST_LABELS))) for lead in leads)
    return [number for number in numbers if least < number <= MOST_LABELS]
