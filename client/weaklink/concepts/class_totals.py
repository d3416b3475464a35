"""What zeroing sets of channels does to each class that the model predicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model

# The columns of what `remote.score` gives.
PROBABILITY = 0
KEPT = 1
AREA = 2


@dataclass
class ClassTotals:
    """Of one class, summed over the images on which it is predicted."""

    # A row for the untouched model, and then one for each set.
    totals: Array
    images: int = 0
    # The images with most of its probability: (that sum, row).
    best: tuple[tuple[float, int], ...] = ()

    @property
    def area(self) -> float:
        """The pixels that the untouched model gives it. A classifier's image is one pixel."""
        return float(self.totals[0, KEPT])

    @property
    def falls(self) -> Array:
        """For each set, the share of the class's probability that is lost."""
        return np.asarray(1 - self.totals[1:, PROBABILITY] / self.totals[0, PROBABILITY])

    @property
    def dice(self) -> Array:
        """Against the untouched prediction."""
        return np.asarray(2 * self.totals[1:, KEPT] / (self.area + self.totals[1:, AREA]))

    @property
    def recall(self) -> Array:
        return np.asarray(self.totals[1:, KEPT] / self.area)


def class_totals(
    model: Model, inputs: Inputs, sets: Sequence[Sequence[Channel]], keep: int = 0
) -> dict[int, ClassTotals]:
    """By class. `keep` is how many of its best images to remember."""
    by_class: dict[int, ClassTotals] = {}
    for row, of_image in enumerate(remote.score(model, inputs, sets)):
        for index, totals in of_image.items():
            own = by_class.setdefault(index, ClassTotals(np.zeros_like(totals)))
            own.totals += totals
            own.images += 1
            ranked = sorted([*own.best, (totals[0, PROBABILITY], row)], reverse=True)
            own.best = tuple(ranked[:keep])
    return by_class
