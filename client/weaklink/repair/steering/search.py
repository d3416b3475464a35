"""Choose channels that move predictions from one class to another, within a budget of accuracy.

Images are given as their clean OUTCOMEs. Work is counted in *passes*: one pass runs the whole model
on one image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.split import held_out
from weaklink.layers import Channel
from weaklink.progress import Deadline
from weaklink.search.greedy import Objective, Step, greedy_search
from weaklink.statistics import cautious_loss

MOST_STEPS = 40
FEWEST_CANDIDATES = 16
# A step screens the candidates on at least the first number of images, and aims for the second.
FEWEST_IMAGES = 48
AMPLE_IMAGES = 256
# Each run of the search takes one more error to be worth this many moved predictions. A low price
# runs at the budget, and a high one spares the other classes.
PRICES = (0.8, 0.4, 1.2)
# A search finds answers that turn right by luck, which other images do not repeat. So each counts less.
GAIN_CREDIT = 0.25
# This share of the images is kept from the search, to check the budget of so many sets at a time.
CHECKING_SHARE = 0.3
SHORTLIST = 8

ChannelSet = tuple[Channel, ...]
# This runs some images with each set off, and gives the predicted classes [sets, images].
Classify = Callable[[Array, Sequence[ChannelSet]], Array]


@dataclass(frozen=True)
class Goal:
    source: int
    target: int
    max_accuracy_loss: float

    def moved(self, before: Array, after: Array) -> Array:
        """Mark the predictions that went from the source class to the target."""
        return np.asarray((before == self.source) & (after == self.target))


@dataclass(frozen=True)
class Shift:
    """What a set of channels does to the predictions."""

    moved: float
    # This counts the right answers that are lost, less some credit for those that are gained.
    lost: float


class SteeringSearch(Objective[Channel, Shift]):
    """Moves as many predictions as it can, less a price for each right answer that is lost."""

    finalists = 6
    may_remove = True

    def __init__(self, images: Array, classify: Classify, goal: Goal) -> None:
        """Every prefix of `images` is balanced by class."""
        is_checking = held_out(images["label"], CHECKING_SHARE, seed=1)
        self.images = images[~is_checking]
        self._checking = images[is_checking]
        self._classify = classify
        self._goal = goal
        # Other images will lose about one standard error more than those that a set is chosen on.
        errors = goal.max_accuracy_loss * len(self.images)
        self._allowed = max(errors - np.sqrt(errors), 0)
        self._measured: dict[ChannelSet, Shift] = {(): Shift(0, 0)}
        # `run` sets these for each of its searches.
        self._price = PRICES[0]
        self._screened_images = FEWEST_IMAGES

    def run(self, candidates: Sequence[Channel], passes: float, deadline: Deadline) -> ChannelSet:
        """Find the set that moves most within the budget. `passes` is the work for one step."""
        affordable = int(passes / min(len(self.images), AMPLE_IMAGES))
        candidates = candidates[: max(affordable, FEWEST_CANDIDATES)]
        self._screened_images = max(int(passes / max(len(candidates), 1)), FEWEST_IMAGES)

        def is_finished(steps: list[Step[Channel, Shift]]) -> bool:
            costs = [self.cost(step.result) for step in steps[-2:]]
            if len(steps) > MOST_STEPS or (len(costs) == 2 and costs[1] >= costs[0]):
                return True
            return len(self._measured) > 1 and deadline.is_past

        for price in PRICES if self._screened_images >= AMPLE_IMAGES else PRICES[:1]:
            self._price = price
            greedy_search(Step((), Shift(0, 0), candidates), self, is_finished)
        return self._best_that_holds()

    def screen(self, sets: Sequence[ChannelSet], current: Shift) -> Array:
        """Estimate the costs on a sample, of which up to half is predicted as the source class."""
        is_source = self.images["prediction"] == self._goal.source
        sources = self.images[is_source][: self._screened_images // 2]
        others = self.images[~is_source][: self._screened_images - len(sources)]
        counts = [len(sources), len(others)]
        weights = np.repeat([is_source.sum(), (~is_source).sum()] / np.maximum(counts, 1), counts)
        shifts = self._shifts(sets, np.concatenate([sources, others]), weights)
        return np.array([self.cost(shift) for shift in shifts])

    def measure(self, sets: Sequence[ChannelSet]) -> list[Shift]:
        sets = [tuple(sorted(channels)) for channels in sets]
        shifts = self._shifts(sets, self.images, np.ones(len(self.images), int))
        self._measured.update(zip(sets, shifts, strict=True))
        return shifts

    def cost(self, result: Shift) -> float:
        if result.lost > self._allowed:
            return result.lost
        return self._price * result.lost - result.moved

    def _shifts(self, sets: Sequence[ChannelSet], images: Array, weights: Array) -> list[Shift]:
        """Run the images with each set off. Each image stands for as many as its weight."""
        before = images["prediction"]
        after = self._classify(images, sets)
        lost = (before == images["label"]).astype(int) - (after == images["label"])
        lost = np.where(lost < 0, GAIN_CREDIT * lost, lost)
        return list(map(Shift, self._goal.moved(before, after) @ weights, lost @ weights))

    def _best_that_holds(self) -> ChannelSet:
        """Take the best set that keeps the budget on the checking images too, since a search overfits."""
        shifts = self._measured
        sets = [channels for channels in shifts if shifts[channels].lost <= self._allowed]
        sets.sort(key=lambda off: (-shifts[off].moved, shifts[off].lost, len(off)))
        # No set that ranks below the empty one is worth having.
        sets = sets[: sets.index(())]
        labels = self._checking["label"]
        was_right = self._checking["prediction"] == labels
        for start in range(0, len(sets), SHORTLIST):
            some = sets[start : start + SHORTLIST]
            for channels, answers in zip(some, self._classify(self._checking, some), strict=True):
                if cautious_loss(was_right, answers == labels) <= self._goal.max_accuracy_loss:
                    return channels
        return ()
