"""Whether two preprocessings that the labels cannot tell apart lead to different findings."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.statistics import p_better

# Multiply-adds for each preprocessing: a few seconds on a CPU.
BUDGET = 5e11
FEWEST_IMAGES = 24
MOST_IMAGES = 96
# Flips that two sweeps must share to count as the same, allowing for rounding.
SAME_SHARE = 0.97
# A difference that matters: in the share of images harmed, and in the number of flips.
SHARE_GAP = 0.15
FLIP_RATIO = 2
FLIP_GAP = 10


@dataclass(frozen=True)
class TrialFlips:
    images: int
    # (image, layer, channel, (decision, class after))
    flips: frozenset[tuple[int, str, int, tuple[int, int]]]

    def flipped(self, channel: tuple[str, int] | None = None) -> Array:
        """Tells for each image whether this channel flips it or, with no channel, whether any does."""
        rows = [row for row, layer, index, _ in self.flips if channel in (None, (layer, index))]
        return np.isin(np.arange(self.images), rows)

    def worst_channels(self) -> list[tuple[str, int]]:
        counts = Counter((layer, index) for _, layer, index, _ in sorted(self.flips))
        return [channel for channel, _ in counts.most_common(2)]


class TrialSweep:
    """Sweeps a few images, at as many of the last layers as the budget allows."""

    def __init__(self, model: Model, rows: Array, all_images: int) -> None:
        layers = model.layers
        costs = np.cumsum([layer.channels * layer.cost for layer in reversed(layers)])
        count = max(int(np.sum(costs * FEWEST_IMAGES <= BUDGET)), 1)
        images = np.clip(BUDGET / max(costs[count - 1], 1), FEWEST_IMAGES, MOST_IMAGES)
        self._model = model.using(layers[-count:])
        self._rows = rows[: int(images)].tolist()
        self._every_layer = count == len(layers)
        self._most_images = 2 * len(self._rows) >= all_images

    def run(self, inputs: Inputs) -> TrialFlips:
        flips = self._model.sweep(inputs.subset(self._rows))
        return TrialFlips(
            len(self._rows),
            frozenset((x.image, x.layer, x.channel, (x.decision, x.after)) for x in flips),
        )

    def are_same(self, first: TrialFlips, second: TrialFlips) -> bool:
        every = first.flips | second.flips
        if not every:
            return self._every_layer
        return len(first.flips & second.flips) >= SAME_SHARE * len(every)

    def are_alike(self, first: TrialFlips, second: TrialFlips) -> bool:
        """Tells whether a reader would draw the same conclusions from both sweeps."""
        fewer, more = sorted((len(first.flips), len(second.flips)))
        # In a small part of the data, one unsure image can make all the difference in flips.
        if self._most_images and more > max(FLIP_RATIO * fewer, fewer + FLIP_GAP):
            return False
        for channel in (None, *first.worst_channels(), *second.worst_channels()):
            a = first.flipped(channel)
            b = second.flipped(channel)
            if abs(a.mean() - b.mean()) > SHARE_GAP and min(p_better(a, b), p_better(b, a)) < 0.02:
                return False
        return True
