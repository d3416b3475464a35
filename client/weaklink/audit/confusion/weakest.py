"""Search for the shortest ordered set of channels that collapses the model.

The ranking gives the first channel. Each later one is chosen by real joint passes, since the
effects of channels do not add up.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.layers import Channel, Layer
from weaklink.statistics import wilson

MOST_CHANNELS = 24
FEWEST_IMAGES = 16
SURE_IMAGES = 100
MOST_IMAGES = 400
FEWEST_CANDIDATES = 6
MOST_CANDIDATES = 128
# The share of its lead over chance that a collapsed model keeps. The search aims lower, so that
# what it finds holds on other images too.
COLLAPSED = 0.1
AIM = 0.03
# Once it has spent its passes this many times over, the search does not look for a shorter set.
OVERSPENT = 3


def level(accuracy: float, chance: float, kept: float = COLLAPSED) -> float:
    chance = min(chance, accuracy)
    return chance + kept * (accuracy - chance)


class WeakestSearch:
    def __init__(
        self,
        evaluator: Evaluator,
        ranking: Sequence[Channel],
        layers: Sequence[Layer],
        passes: float,
    ) -> None:
        """`ranking` lists every channel, the worst alone first. `passes` is the work to spend."""
        self.images = evaluator.first(np.clip(passes / 16, FEWEST_IMAGES, MOST_IMAGES))
        self._evaluator = evaluator
        self._ranking = list(ranking)
        self._layers = layers
        self._passes = passes
        self._spent = 0.0
        clean = evaluator.clean_accuracy(self.images)
        self._aim = level(clean, evaluator.chance, AIM)
        self._collapsed = level(clean, evaluator.chance)
        whole = max(max(layer.cost for layer in layers), 1)
        self._shares: Mapping[str, float] = {x.tensor: max(x.cost / whole, 0.05) for x in layers}

    def run(self) -> list[Channel]:
        chosen, accuracies = self._greedy()
        # Greed can stall where only many channels of one layer, together, do harm.
        for layer in sorted(self._layers, key=lambda layer: layer.channels):
            reached = accuracies[-1] <= self._aim
            if reached and self._spent > OVERSPENT * self._passes:
                break
            longest = len(chosen) - 1 if reached else MOST_CHANNELS
            own = [x for x in self._ranking if x[0] == layer.tensor][:longest]
            # A set that collapses the model, short of the aim, is better than one that does not.
            enough = self._collapsed if accuracies[-1] > self._collapsed else self._aim
            if len(own) > 2 and self._accuracies([own])[0] <= enough:
                chosen, accuracies = self._shortened(own)
        if accuracies[-1] > self._aim:
            return chosen
        chosen = self._pruned(chosen)
        # With too few images to be sure of the collapse, the next best channel follows.
        unsure = (
            wilson(accuracies[-1], len(self.images))[1] > self._collapsed
            and len(self.images) < SURE_IMAGES
        )
        return chosen + [x for x in self._ranking if x not in chosen and unsure][:1]

    def _accuracies(self, sets: Sequence[Sequence[Channel]]) -> list[float]:
        self._spent += (len(sets) + 1) * len(self.images)
        return [
            float(x)
            for x in self._evaluator.accuracy(self._evaluator.right(sets, self.images), self.images)
        ]

    def _greedy(self) -> tuple[list[Channel], list[float]]:
        chosen = self._ranking[:1]
        rest = self._ranking[1:]
        right = self._evaluator.right([chosen], self.images)[0]
        accuracies = [float(self._evaluator.accuracy(right, self.images))]
        while accuracies[-1] > self._aim and rest and len(chosen) < MOST_CHANNELS:
            if self._spent > self._passes:
                # Go on down the last ranking, which costs one pass an image for each channel.
                return self._shortened([*chosen, *rest][:MOST_CHANNELS])
            rest = self._reranked(chosen, rest, self.images[right > 0])
            # Those that are wrong may turn right again, so the best few are run on every image.
            finalists = self._evaluator.right([[*chosen, x] for x in rest[:3]], self.images)
            self._spent += (len(finalists) + 1) * len(self.images)
            best = int(self._evaluator.accuracy(finalists, self.images).round(9).argmin())
            right = finalists[best]
            chosen.append(rest.pop(best))
            accuracies.append(float(self._evaluator.accuracy(right, self.images)))
        return chosen, accuracies

    def _reranked(
        self, chosen: list[Channel], rest: list[Channel], still_right: Array
    ) -> list[Channel]:
        """Put first the candidates that turn most of the images that are still right."""
        allowance = self._passes / 4
        images = still_right[: max(int(math.sqrt(allowance)), FEWEST_IMAGES)]
        costs = np.cumsum([self._shares[layer] for layer, _ in rest[:MOST_CANDIDATES]]) * len(
            images
        )
        count = min(max(int(np.searchsorted(costs, allowance)), FEWEST_CANDIDATES), len(costs))
        self._spent += costs[count - 1] + len(images)
        survivors = (
            self._evaluator.right([[*chosen, x] for x in rest[:count]], images)
            @ self._evaluator.outcomes["weight"][images]
        )
        return [rest[i] for i in np.argsort(survivors, kind="stable")] + rest[count:]

    def _shortened(self, channels: list[Channel]) -> tuple[list[Channel], list[float]]:
        """The shortest prefix that reaches the aim, by bisection; or all, if they do not."""
        low = 1
        high = len(channels)
        last = self._accuracies([channels])
        while low < high and last[0] <= self._aim:
            middle = (low + high) // 2
            if (accuracy := self._accuracies([channels[:middle]]))[0] <= self._aim:
                high = middle
                last = accuracy
            else:
                low = middle + 1
        return channels[:high], last

    def _pruned(self, chosen: list[Channel]) -> list[Channel]:
        """Drop channels that later ones have made needless."""
        while len(chosen) > 2 and self._spent < self._passes:
            shorter = [[*chosen[:i], *chosen[i + 1 :]] for i in range(len(chosen) - 1)]
            accuracies = self._accuracies(shorter)
            if min(accuracies) > self._aim:
                break
            chosen = shorter[accuracies.index(min(accuracies))]
        return chosen
