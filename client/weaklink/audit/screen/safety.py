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
# A channel's error starts as its layer's, which counts for this many images.
LAYER_WEIGHT = 1
# If the margins weigh less than this in an image's shift, the shift is mostly rounding.
LEAST_WEIGHT = 1e-4
# When a margin grows by much, the shift stops showing by how much. This is where it stops.
LEAST_ODDS_RATIO = 0.05


def observed_errors(risks: ImageRisks, shifts: Array, was_run: Array) -> Array:
    """Measure one image's errors, in scales: [2, channels], with 1 in the second row where it could."""
    weight = min(float(risks.weights.sum()), 1)
    if weight < LEAST_WEIGHT:
        return np.zeros((2, len(shifts)))
    with np.errstate(all="ignore"):
        # A shift is in log-probability, and the margins are in log-odds.
        odds_ratios = 1 + np.expm1(-shifts.astype(np.float64)) / weight
        effects = -weight * np.log(np.maximum(odds_ratios, LEAST_ODDS_RATIO))
        errors = np.abs(effects - risks.weights @ risks.changes) / (risks.weights @ risks.scales)
    is_known = was_run & np.isfinite(errors)
    return np.stack([np.where(is_known, errors, 0), is_known])


@dataclass(frozen=True)
class Calibration:
    # Each channel's usual error, in scales. It is NaN if nothing is known of its layer.
    errors: Array
    # Each channel's layer, as a place among the chosen ones.
    layers: Array

    @classmethod
    def learned(cls, observed: Array, layers: Array) -> "Calibration":
        """Make one from the sum of some images' `observed_errors`."""
        totals, counts = observed
        with np.errstate(invalid="ignore"):
            of_layers = np.bincount(layers, totals) / np.bincount(layers, counts)
        return cls((totals + LAYER_WEIGHT * of_layers[layers]) / (counts + LAYER_WEIGHT), layers)

    def levels(self, risks: ImageRisks) -> Array:
        """Give each of one image's pairs a level. Whatever cannot be judged gets 0, and so is run."""
        can_flip = np.isfinite(risks.margins)
        if not can_flip.any():
            return np.zeros(len(self.errors), np.uint8)
        scales = risks.scales[can_flip]
        predicted = risks.margins[can_flip, None] + risks.changes[can_flip]
        with np.errstate(all="ignore"):
            safety = (predicted / (self.errors * scales)).min(axis=0)
            steps = LEVELS_PER_DOUBLING * np.log2(safety / LEAST_SAFETY) + 1
        # No margin depends on such a layer, though the decisions may, as on a detector's boxes.
        is_unseen = np.bincount(self.layers, scales.sum(axis=0)) == 0
        steps[np.isnan(steps) | is_unseen[self.layers]] = 0
        return np.asarray(steps.clip(0, LEVELS - 1).astype(np.uint8))
