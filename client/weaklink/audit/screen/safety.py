"""How safe a pair looks: its predicted margin, over the error that such a prediction usually has.

Each channel's error is learned from the pairs that have been run, by comparing the shift that they
caused with the one that was predicted.
"""

from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.remote import ImageRisks

# A safety is kept as a *level*: its step on a logarithmic scale. Level 0 has all below the first.
LEAST_SAFETY = 0.5
LEVELS_PER_DOUBLING = 8
LEVELS = 128
# From this level on, the predicted margin is above the expected error.
FIRST_SAFE = LEVELS_PER_DOUBLING + 1
# A channel's error starts as its layer's, which counts for this many images.
LAYER_WEIGHT = 1
# Each scale is raised by this share of its layer's mean. A gradient of 0 does not make a channel safe.
LEAST_SCALE = 0.05
# If the margins weigh less than this in an image's shift, the shift is mostly rounding.
LEAST_WEIGHT = 1e-4
# When a margin grows by much, the shift stops showing by how much. This is where it stops.
LEAST_ODDS_RATIO = 0.05


@dataclass(frozen=True)
class Calibration:
    # Each channel's usual error, in scales. It is NaN if nothing is known of its layer.
    errors: Array
    # The number of channels in each layer.
    widths: Array

    @classmethod
    def learned(cls, observed: Array, widths: Array) -> "Calibration":
        """Make one from the sum of some images' `observed_errors`."""
        totals, counts = observed
        with np.errstate(invalid="ignore"):
            of_layers = _layer_means(totals, widths) / _layer_means(counts, widths)
        return cls((totals + LAYER_WEIGHT * of_layers) / (counts + LAYER_WEIGHT), widths)

    def levels(self, risks: ImageRisks) -> Array:
        """Give each of one image's pairs a level. Whatever cannot be judged gets 0, and so is run."""
        can_flip = np.isfinite(risks.margins)
        if not can_flip.any():
            return np.zeros(len(self.errors), np.uint8)
        scales = self._scales(risks)[can_flip]
        predicted = risks.margins[can_flip, None] + risks.changes[can_flip]
        with np.errstate(all="ignore"):
            safety = (predicted / (self.errors * scales)).min(axis=0)
            steps = LEVELS_PER_DOUBLING * np.log2(safety / LEAST_SAFETY) + 1
        # No margin depends on such a layer, though the decisions may, as on a detector's boxes.
        is_unseen = ~scales.any(axis=0)
        steps[np.isnan(steps) | is_unseen] = 0
        return np.asarray(steps.clip(0, LEVELS - 1).astype(np.uint8))

    def observed_errors(self, risks: ImageRisks, shifts: Array, was_run: Array) -> Array:
        """Measure one image's errors, in scales: [2, channels], with 1 below each that is known.

        A shift that is NaN is unknown.
        """
        weight = min(float(risks.weights.sum()), 1)
        if weight < LEAST_WEIGHT:
            return np.zeros((2, len(shifts)))
        with np.errstate(all="ignore"):
            # A shift is in log-probability, and the margins are in log-odds.
            odds_ratios = 1 + np.expm1(-shifts.astype(np.float64)) / weight
            effects = -weight * np.log(np.maximum(odds_ratios, LEAST_ODDS_RATIO))
            errors = np.abs(effects - risks.weights @ risks.changes)
            errors /= risks.weights @ self._scales(risks)
        # A channel that was at its fill already says nothing of its error.
        is_known = was_run & np.isfinite(errors) & (risks.scales.any(axis=0) | (shifts != 0))
        return np.stack([np.where(is_known, errors, 0), is_known])

    def _scales(self, risks: ImageRisks) -> Array:
        return np.asarray(risks.scales + LEAST_SCALE * _layer_means(risks.scales, self.widths))


def _layer_means(values: Array, widths: Array) -> Array:
    """Replace each channel's value, along the last axis, by the mean of its layer's."""
    sums = np.add.reduceat(values, np.cumsum(widths) - widths, axis=-1)
    return np.repeat(sums / widths, widths, axis=-1)
