"""Whether two preprocessings that the labels cannot tell apart lead to different findings."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.reader import ImageReader
from weaklink.data.schema import Preprocessing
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
# Two sweeps are plainly alike if, on the first so many images, they share this many of their flips
# and no channel's share of the images differs by more than this.
EARLY_IMAGES = 24
EARLY_SHARE = 0.6
EARLY_GAP = 0.05

# (image, layer, channel, (decision, class after))
TrialFlip = tuple[int, str, int, tuple[int, int]]
# None passes float arrays on untouched.
Way = Preprocessing | None


@dataclass(frozen=True)
class TrialFlips:
    images: int
    flips: frozenset[TrialFlip]

    def flipped(self, channel: tuple[str, int] | None = None) -> Array:
        """Tells for each image whether this channel flips it or, with no channel, whether any does."""
        rows = [row for row, layer, index, _ in self.flips if channel in (None, (layer, index))]
        return np.isin(np.arange(self.images), rows)

    def worst_channels(self) -> list[tuple[str, int]]:
        counts = Counter((layer, index) for _, layer, index, _ in sorted(self.flips))
        return [channel for channel, _ in counts.most_common(2)]


class TrialSweep:
    """Sweeps a few images, at as many of the last layers as the budget allows."""

    def __init__(self, model: Model, reader: ImageReader, rows: Array) -> None:
        layers = model.layers
        costs = np.cumsum([layer.channels * layer.cost for layer in reversed(layers)])
        count = max(int(np.sum(costs * FEWEST_IMAGES <= BUDGET)), 1)
        images = np.clip(BUDGET / max(costs[count - 1], 1), FEWEST_IMAGES, MOST_IMAGES)
        self._model = model.using(layers[-count:])
        self._rows = rows[: int(images)].tolist()
        self._every_layer = count == len(layers)
        self._most_images = 2 * len(self._rows) >= len(reader.dataset)
        self._reader = reader
        self._done: dict[Way, TrialFlips] = {}

    @property
    def images(self) -> int:
        return len(self._rows)

    def run(self, way: Way, images: int = MOST_IMAGES) -> TrialFlips:
        """Gives the flips of the first `images`, and sweeps those that it has not swept this way."""
        images = min(images, self.images)
        done = self._done.get(way, TrialFlips(0, frozenset()))
        if rows := self._rows[done.images : images]:
            swept = self._model.sweep(self._reader.inputs(way).subset(rows))
            more = {
                (done.images + x.image, x.layer, x.channel, (x.decision, x.after)) for x in swept
            }
            done = self._done[way] = TrialFlips(images, done.flips | more)
        return TrialFlips(images, frozenset(x for x in done.flips if x[0] < images))

    def are_same(self, one: Way, other: Way) -> bool:
        first = self.run(one).flips
        second = self.run(other).flips
        if not first | second:
            return self._every_layer
        return len(first & second) >= SAME_SHARE * len(first | second)

    def are_alike(self, one: Way, other: Way) -> bool:
        """Tells whether a reader would draw the same conclusions from both sweeps."""
        if not self._most_images and self._are_plainly_alike(one, other):
            return True
        first = self.run(one)
        second = self.run(other)
        fewer, more = sorted((len(first.flips), len(second.flips)))
        # In a small part of the data, one unsure image can make all the difference in flips.
        if self._most_images and more > max(FLIP_RATIO * fewer, fewer + FLIP_GAP):
            return False
        return not any(
            abs(a.mean() - b.mean()) > SHARE_GAP and min(p_better(a, b), p_better(b, a)) < 0.02
            for a, b in _flipped_by_leaders(first, second)
        )

    def _are_plainly_alike(self, one: Way, other: Way) -> bool:
        first = self.run(one, EARLY_IMAGES)
        second = self.run(other, EARLY_IMAGES)
        gaps = [abs(a.mean() - b.mean()) for a, b in _flipped_by_leaders(first, second)]
        shared = len(first.flips & second.flips)
        return shared > EARLY_SHARE * len(first.flips | second.flips) and max(gaps) <= EARLY_GAP


def _flipped_by_leaders(first: TrialFlips, second: TrialFlips) -> list[tuple[Array, Array]]:
    """Marks the images that flip in each sweep: by any channel, and by each of their worst channels."""
    channels = (None, *first.worst_channels(), *second.worst_channels())
    return [(first.flipped(channel), second.flipped(channel)) for channel in channels]
