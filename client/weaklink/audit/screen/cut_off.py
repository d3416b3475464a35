"""Choose, for each layer, the level from which pairs are too safe to be worth running.

The chance that a pair flips is taken to fall as a power of its safety. That curve is fitted to the
pairs that have been run. Pairs are then taken in order of that chance over their cost, until those
that are left should hold only a small share of the flips. None of this bears on whether the bound on
the recall is valid. It only decides how much work it takes to reach it.
"""

from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.screen.safety import LEVELS, LEVELS_PER_DOUBLING

# The curve is fitted from this level on, since it is the rare flips of safe pairs that it is for.
FIRST_FITTED = 12
# What is assumed before any pair is run: the logarithm of the chance at that level, and the power.
USUAL_CURVE = np.array([-2.0, 3.5])
# How far a model's own curve is expected to be from that, as a standard deviation.
CURVE_SPREAD = np.array([1.5, 0.7])
FITTING_STEPS = 25
_DOUBLINGS = (np.arange(LEVELS) - FIRST_FITTED) / LEVELS_PER_DOUBLING
_TERMS = np.stack([np.ones(LEVELS), -np.log(2) * _DOUBLINGS], axis=1)


@dataclass(frozen=True)
class CutOff:
    # For each layer, the first level that is not run.
    levels: Array
    # How many flipping pairs are expected beyond it, among the pairs not yet run.
    expected_missed: float
    # The multiply-adds of those pairs, flipping or not.
    saved_cost: float


class LevelCounts:
    """The pairs of the images so far, as [layers, levels]."""

    def __init__(self, layers: int) -> None:
        self.left = np.zeros((layers, LEVELS), np.int64)
        self.run = np.zeros((layers, LEVELS), np.int64)
        self.flipped = np.zeros((layers, LEVELS), np.int64)

    def of(self, layers: Array, levels: Array, is_counted: Array) -> Array:
        """Count the marked pairs. `layers` has each channel's layer."""
        cells = (layers * LEVELS + levels)[is_counted]
        return np.bincount(cells, minlength=self.left.size).reshape(self.left.shape)

    def chances(self) -> Array:
        """Estimate the chance that a pair flips at each level, by Poisson regression."""
        terms = _TERMS[FIRST_FITTED:]
        run = self.run.sum(axis=0)[FIRST_FITTED:]
        flipped = self.flipped.sum(axis=0)[FIRST_FITTED:]
        curve = USUAL_CURVE.copy()
        for _ in range(FITTING_STEPS):
            expected = run * np.exp(terms @ curve)
            slope = terms.T @ (flipped - expected) - (curve - USUAL_CURVE) / CURVE_SPREAD**2
            bend = (terms.T * expected) @ terms + np.diag(CURVE_SPREAD**-2.0)
            step = np.linalg.solve(bend, slope)
            curve += step / max(np.abs(step).max(), 1)
        curve[1] = max(curve[1], 0)
        return np.asarray(np.minimum(np.exp(_TERMS @ curve), 1))

    def cut_off(self, costs: Array, missed_share: float, is_for_new_images: bool) -> CutOff:
        """Find the cheapest cut-off that should miss at most this share of the flipping pairs.

        It is for the pairs that are left, or else for other images like those so far.
        """
        chances = self.chances()
        expected = chances * (self.left + self.run if is_for_new_images else self.left)
        allowed = missed_share * (self.flipped.sum() + (chances * self.left).sum())
        worth = chances / np.maximum(costs, 1)[:, None]
        # The pairs that could well flip are run whatever they cost.
        worth[:, :FIRST_FITTED] = np.inf
        order = np.argsort(worth, axis=None)
        affordable = np.searchsorted(np.cumsum(expected.ravel()[order]), allowed, side="right")
        is_run = worth >= worth.ravel()[order[min(affordable, len(order) - 1)]]
        saved_cost = (self.left * ~is_run).sum(axis=1) @ costs
        return CutOff(is_run.sum(axis=1), expected[~is_run].sum(), saved_cost)
