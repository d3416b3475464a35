"""How well a model's decisions fit their labels, by which two ways to read the model are compared."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink.arrays import Array

# Scores are recalibrated by each pair of these, as a factor and a term of their log-odds.
SLOPES = (0.5, 1, 2)
OFFSETS = (-4, -3, -2, -1, 0, 1, 2)
# This share of the labels is taken to be noise, so that one wrong label decides nothing.
LABEL_NOISE = 0.01
# One reading is clearly likelier than another if its summed losses are this many nats lower.
CLEAR_LEAD = 6


@dataclass(frozen=True)
class Fit:
    """How well the decisions on some images fit their labels. Each array has a row for each image."""

    # The losses are [images, recalibrations], in about nats. The scores are recalibrated in several
    # ways, so that mere confidence decides nothing.
    losses: Array
    credits: Array
    weights: Array
    chances: Array

    def joined(self, other: "Fit") -> "Fit":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Fit(*map(np.concatenate, pairs))

    def first(self, images: int) -> "Fit":
        return Fit(*(values[:images] for values in vars(self).values()))

    @property
    def least_losses(self) -> Array:
        """Each image's loss, under the recalibration that suits them all best."""
        return self.losses[:, self.losses.sum(axis=0).argmin()]

    @property
    def accuracy(self) -> float:
        return float(np.average(self.credits, weights=np.maximum(self.weights, 1e-9)))

    @property
    def chance(self) -> float:
        """The accuracy of a model that ignores the images."""
        return float(np.average(self.chances, weights=np.maximum(self.weights, 1e-9)))


def recalibrated(scores: Array) -> Array:
    """Applies every recalibration to some probabilities: [scores] -> [recalibrations, scores]."""
    log_odds = special.logit(np.clip(scores.astype(np.float64), 0, 1))
    return np.array(
        [special.expit(slope * log_odds + offset) for slope in SLOPES for offset in OFFSETS]
    )
