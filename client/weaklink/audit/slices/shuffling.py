"""Test many slices at once, by Westfall and Young's weighted permutation test.

A *unit* is an image or a trial, and its *shortfall* says how much worse it went than is usual. A
slice's *evidence* is how unlikely so large a sum of shortfalls is, in nats, plus the logarithm of
the slice's priority. Shortfalls are shuffled among the units of each *stratum*, such as a class. A
slice's p is the share of shuffles in which any slice at all has as much evidence. That holds
however the slices overlap, and however small they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from weaklink.arrays import Array

# The shuffles add up about this many shortfalls in all, within these bounds on their number.
WORK = 2e8
FEWEST_SHUFFLES = 999
MOST_SHUFFLES = 1999
# Shuffles are made together until they hold this many shortfalls, or are this many.
BATCH_VALUES = 1 << 21
LARGEST_BATCH = 128
# A sum that is fewer standard deviations above 0 than this is no evidence at all.
LEAST_SCORE = 1.25
# A smaller variance, or difference in evidence, is only rounding.
ROUNDING = 1e-4


@dataclass(frozen=True)
class _Moments:
    """How each slice's sum varies over all shuffles. Its mean is 0."""

    # The shortfalls, less their stratum's mean.
    centred: Array
    variances: Array
    skews: Array


class ShuffleTest:
    """Each slice lists its units, and has a priority. Strata are numbered from 0, with no gaps.

    A slice's *inflation* says how many times as much its sum varies as shuffles would show.
    """

    def __init__(
        self, slices: Sequence[Array], units: int, priorities: Array, inflations: Array
    ) -> None:
        starts = np.cumsum([0, *map(len, slices)], dtype=np.int32)
        members = np.concatenate(slices, dtype=np.int32)
        self._members = sparse.csr_array(
            (np.ones(len(members), np.float32), members, starts),
            shape=(len(slices), units),
        )
        self._log_priorities = np.log(priorities)
        self._inflations = inflations

    def evidence(self, shortfalls: Array, strata: Array) -> Array:
        """Gives each slice's evidence within these strata."""
        moments = self._moments(shortfalls, strata)
        sums = self._members @ moments.centred / np.sqrt(self._inflations)
        return self._evidence(sums[:, None], moments)[:, 0]

    def best_by_chance(
        self,
        shortfalls: Array,
        strata: Array,
        best: float,
        level: float,
        generator: np.random.Generator,
    ) -> Array:
        """Gives the best slice's evidence in each shuffle, in rising order.

        It stops as soon as the evidence `best` can no longer get a p of `level` or less.
        """
        moments = self._moments(shortfalls, strata)
        order = np.argsort(strata, kind="stable")
        members = self._members[:, order]
        ends = np.cumsum(np.bincount(strata))[:-1]
        centred = moments.centred[order].astype(np.float32)
        shuffles = int(np.clip(WORK / (members.nnz + len(order)), FEWEST_SHUFFLES, MOST_SHUFFLES))
        batch = int(np.clip(BATCH_VALUES // max(members.shape), 1, LARGEST_BATCH))
        found = np.empty(0)
        while len(found) < shuffles and np.sum(found >= best) <= level * (shuffles + 1):
            shuffled = np.tile(centred, (min(batch, shuffles - len(found)), 1))
            for stratum in np.split(shuffled, ends, axis=1):
                generator.permuted(stratum, axis=1, out=stratum)
            evidence = self._evidence(members @ shuffled.T, moments)
            found = np.append(found, evidence.max(axis=0))
        return np.sort(found)

    def _moments(self, shortfalls: Array, strata: Array) -> _Moments:
        """Sums over the strata the cumulants of a sample that is drawn without replacement."""
        sizes = np.bincount(strata)
        centred = shortfalls - (np.bincount(strata, shortfalls) / sizes)[strata]
        places = (np.arange(len(strata)), strata)
        counts = (self._members @ sparse.csr_array((np.ones(len(strata)), places))).tocoo()
        drawn = counts.data
        size = sizes[counts.col]
        second = drawn * (size - drawn) / np.maximum(size - 1, 1)
        third = second * (size - 2 * drawn) / np.maximum(size - 2, 1)

        def cumulant(factors: Array, power: int) -> Array:
            moments = np.bincount(strata, centred**power) / sizes
            return np.bincount(counts.row, factors * moments[counts.col], counts.shape[0])

        variances = np.maximum(cumulant(second, 2), ROUNDING)
        return _Moments(centred, variances, cumulant(third, 3) / variances**1.5)

    def _evidence(self, sums: Array, moments: _Moments) -> Array:
        """Turns sums into evidence: [slices, shuffles].

        Wilson and Hilferty's cube root takes out the skew, which would favour the small slices.
        """
        deviations = np.sqrt(moments.variances)
        slices, shuffles = np.nonzero(sums > LEAST_SCORE * deviations[:, None])
        scores = sums[slices, shuffles] / deviations[slices]
        skews = np.where(np.abs(moments.skews) < ROUNDING, ROUNDING, moments.skews)[slices]
        scores = 6 / skews * (np.cbrt(1 + skews * scores / 2) - 1) + skews / 6
        evidence = np.full(sums.shape, -np.inf)
        evidence[slices, shuffles] = self._log_priorities[slices] - special.log_ndtr(-scores)
        return evidence


def p_values(evidence: Array, best_by_chance: Array) -> Array:
    """Gives each slice's p, from what `ShuffleTest` gave."""
    shuffles = len(best_by_chance)
    weaker = np.searchsorted(best_by_chance, evidence - ROUNDING)
    return np.asarray((shuffles - weaker + 1) / (shuffles + 1))
