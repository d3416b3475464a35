"""Choose channels that move predictions from one class to another, within a budget of accuracy.

Images are given as their clean OUTCOMEs. Work is counted in *passes*: one pass runs the whole model
on one image.
"""

from collections.abc import Callable, Iterator, Sequence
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
# A candidate leaves a step once it trails by this many standard errors.
CLEAR_GAP = 2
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
        # For each group of images that was run, by their places: each set's predictions.
        self._answers: dict[bytes, dict[ChannelSet, Array]] = {}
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
        """Estimate the costs on a sample. It doubles in rounds, and a hopeless set leaves early."""
        sets = [tuple(sorted(channels)) for channels in sets]
        is_source = self.images["prediction"] == self._goal.source
        sizes = np.bincount(is_source, minlength=2)
        places = np.arange(len(sets))
        seen = np.empty(0, int)
        effects = np.empty((2, len(sets), 0))
        for new in self._rounds(is_source):
            if len(seen):
                is_hopeful = ~self._hopeless(*effects * _weights(is_source[seen], sizes))
                places = places[is_hopeful]
                effects = effects[:, is_hopeful]
            more = self._effects([sets[place] for place in places], new)
            effects = np.concatenate([effects, more], axis=2)
            seen = np.append(seen, new)
        costs = np.full(len(sets), np.inf)
        costs[places] = self._costs(*effects * _weights(is_source[seen], sizes))
        return costs

    def _rounds(self, is_source: Array) -> Iterator[Array]:
        """Yield the places of each round's new images. Up to half are predicted as the source class."""
        seen = np.empty(0, int)
        count = FEWEST_IMAGES
        while len(seen) < len(is_source) and count < 2 * self._screened_images:
            size = min(count, self._screened_images)
            sources = np.flatnonzero(is_source)[: size // 2]
            sample = np.append(sources, np.flatnonzero(~is_source)[: size - len(sources)])
            if len(new := np.setdiff1d(sample, seen)):
                yield new
            seen = sample
            count *= 2

    def _hopeless(self, moved: Array, lost: Array) -> Array:
        """Mark the sets that clearly trail the last finalist so far. Both are weighted [sets, images]."""
        last = np.argsort(self._costs(moved, lost), kind="stable")[: self.finalists][-1]
        priced = self._price * lost - moved
        is_worse = _clearly_above(priced - priced[last], 0) | _clearly_above(lost, self._allowed)
        return np.asarray(is_worse & _clearly_above(lost - lost[last], 0))

    def _costs(self, moved: Array, lost: Array) -> Array:
        shifts = map(Shift, moved.sum(axis=1).round(9), lost.sum(axis=1).round(9))
        return np.array([self.cost(shift) for shift in shifts])

    def measure(self, sets: Sequence[ChannelSet]) -> list[Shift]:
        sets = [tuple(sorted(channels)) for channels in sets]
        moved, lost = self._effects(sets, np.arange(len(self.images))).sum(axis=2)
        shifts = list(map(Shift, moved, lost))
        self._measured.update(zip(sets, shifts, strict=True))
        return shifts

    def cost(self, result: Shift) -> float:
        if result.lost > self._allowed:
            return result.lost
        return self._price * result.lost - result.moved

    def _effects(self, sets: Sequence[ChannelSet], places: Array) -> Array:
        """Give what each set moves, and what it loses, on the images at these places: [2, sets, images]."""
        images = self.images[places]
        # The searches at different prices take many of the same steps.
        known = self._answers.setdefault(places.tobytes(), {})
        if new := [channels for channels in sets if channels not in known]:
            known.update(zip(new, self._classify(images, new), strict=True))
        before = images["prediction"]
        after = np.array([known[channels] for channels in sets])
        lost = (before == images["label"]).astype(int) - (after == images["label"])
        lost = np.where(lost < 0, GAIN_CREDIT * lost, lost)
        return np.stack([self._goal.moved(before, after), lost])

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


def _weights(is_source: Array, sizes: Array) -> Array:
    """Say how many images each one of a sample stands for. `sizes` counts the others, then the sources."""
    groups = is_source.astype(int)
    return np.asarray(sizes[groups] / np.bincount(groups)[groups])


def _clearly_above(terms: Array, bar: float) -> Array:
    """Mark the rows whose sum is clearly above the bar."""
    return np.asarray(terms.sum(axis=1) - CLEAR_GAP * np.linalg.norm(terms, axis=1) > bar)
