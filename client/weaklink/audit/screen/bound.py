"""A lower bound on the share of the flips that a screen has found, however it chose what to run.

Each pair has a random *clock*, which is exponential with a mean of 1. The sample at an *exposure* t
is every pair not yet run whose clock is below t. Such a clock has no memory, so whatever the screen
has run and seen, the sample meets each flipping pair that is left at a rate of 1.

Say that the sample has met X flipping pairs, and that M are left. Let H be the sum, over all flipping
pairs, of the exposure for which they were left: M * t, and the exposure at which each of the others
was found. Then

    PENALTY ** X * exp((1 - PENALTY) * H)

is a martingale that starts at 1. By Ville's inequality, the chance that it ever reaches 1 / ALPHA is
at most ALPHA. That bounds H, and so M, at every look at once. So the screen may widen, sample further
and stop as it likes.

A pair can cause several flips, and no sample could rule out one unseen pair with hundreds. The pairs
that are left look safe, so each is counted like those that looked safe and flipped all the same: at
the flips of the pair behind a random flip of theirs, which is more than their mean. It never counts
for less than the mean of all the flipping pairs that were found.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from weaklink.arrays import Array
from weaklink.statistics import RandomStream

ALPHA = 0.05
# Any value from 0 to 1 is valid. The best is the share of the allowed misses that a screen really has.
PENALTY = 0.2


def clocks(seed: int, row: int, channels: int) -> Array:
    """Draw the clocks of one image's pairs, which depend on nothing but the seed and its row."""
    return np.random.default_rng([seed, RandomStream.SCREEN, row]).exponential(size=channels)


@dataclass
class Evidence:
    """What has been found so far."""

    flips: int = 0
    pairs: int = 0
    # The flips of the pairs that looked safe, and the sum over those pairs of the square of their flips.
    unforeseen_flips: int = 0
    unforeseen_squares: int = 0
    # The flipping pairs that only the sample found.
    sampled: int = 0
    # The sum over the flipping pairs of the exposure at which they were found.
    found_at: float = 0

    def add(self, flips: Array, exposures: Array, looked_safe: Array, is_sampled: Array) -> None:
        """Count some flipping pairs, each with its flips and the exposure at which it was found."""
        self.flips += int(flips.sum())
        self.pairs += len(flips)
        self.unforeseen_flips += int(flips[looked_safe].sum())
        self.unforeseen_squares += int((flips[looked_safe] ** 2).sum())
        self.sampled += int(is_sampled.sum())
        self.found_at += float(exposures.sum())

    @property
    def _flips_of_a_pair(self) -> Fraction:
        """The flips at which a pair that is left is counted."""
        of_unforeseen = Fraction(self.unforeseen_squares, max(self.unforeseen_flips, 1))
        return max(of_unforeseen, Fraction(self.flips, max(self.pairs, 1)), Fraction(1))

    def most_missed(self, exposure: float) -> int | None:
        """Bound the flips of the pairs that are left. None means that nothing bounds them yet."""
        if not (exposure and self.flips):
            return None
        # It never claims that none is left.
        pairs = max(math.floor(self._most_left_for(self.sampled) / exposure), 1)
        return math.ceil(pairs * self._flips_of_a_pair)

    def exposure_for(self, recall: float, further_sampled: int) -> float:
        """Find the least exposure that proves this recall, if the sample meets so many more pairs."""
        flips = math.floor(self.flips * (1 - recall) / recall)
        pairs = flips // self._flips_of_a_pair
        if not pairs:
            return math.inf
        return self._most_left_for(self.sampled + further_sampled) / (pairs + 0.999)

    def expected_exposure(self, recall: float, pairs_left: float, exposure: float) -> float:
        """Say how far a sample must go on average, from this exposure, if so many flipping pairs are left."""
        least = self.exposure_for(recall, 0)
        if not math.isfinite(least):
            return math.inf
        # Each step of the exposure meets more pairs, and so calls for this much more.
        growth = pairs_left * (self.exposure_for(recall, 1) - least)
        return exposure + max(least - exposure, 0) / (1 - growth) if growth < 1 else math.inf

    def _most_left_for(self, sampled: int) -> float:
        """Bound the flipping pairs that are left, times the exposure."""
        most = -(math.log(ALPHA) + sampled * math.log(PENALTY)) / (1 - PENALTY)
        return most - self.found_at
