"""Split a clean run into trials, and say how much worse each went than is usual for its class.

A *trial* is one target: an image's class, an object, a label or a region. The weighted mean of the
trials' credits is the task's accuracy.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING
from weaklink.statistics import effective_size
from weaklink.tasks.cases import is_found, is_target

# A class's accuracy is pulled toward that of all classes, as if by between so many more trials.
WEAKEST_PULL = 1.0
STRONGEST_PULL = 1e6


@dataclass(frozen=True)
class Trials:
    """Each array has an entry for each trial. Images and classes are numbered from 0, with no gaps."""

    images: Array
    classes: Array
    weights: Array
    credits: Array

    @classmethod
    def of(cls, outcomes: Array, images: Array, cases: Array) -> "Trials":
        """Takes OUTCOMEs that all have weight, and their CASEs. `images` has each case's OUTCOME.

        The targets come first, in the order of the cases. An image with none is one trial.
        """
        targets = cases[is_target(cases)]
        owners = images[is_target(cases)]
        empty = np.setdiff1d(np.arange(len(outcomes)), owners)
        owners = np.concatenate([owners, empty])
        labels = np.concatenate([targets["label"], np.full(len(empty), NOTHING)])
        found = np.concatenate([is_found(targets), np.ones(len(empty))])
        counts = np.bincount(owners)
        # Where an image's credit also counts its false decisions, its trials share that cost.
        false_costs = np.bincount(owners, found) / counts - outcomes["credit"]
        return cls(
            images=owners,
            classes=numbered(labels),
            weights=(outcomes["weight"] / counts)[owners],
            credits=found - false_costs[owners],
        )

    @cached_property
    def image_count(self) -> int:
        return int(self.images.max()) + 1

    def accuracy(self, chosen: Array) -> float:
        """Gives the accuracy of the trials that are marked."""
        mean = np.average(self.credits[chosen], weights=self.weights[chosen])
        return float(mean.round(12).clip(0, 1))

    def expected_accuracy(self, chosen: Array) -> float:
        """Gives the accuracy that the marked trials would have if their classes did as in the others."""
        usual = self._class_accuracies(~chosen)[self.classes[chosen]]
        return float(np.average(usual, weights=self.weights[chosen]).clip(0, 1))

    def gap(self, chosen: Array) -> float:
        """Says how far the marked trials' accuracy is below what is expected of their classes."""
        return self.expected_accuracy(chosen) - self.accuracy(chosen)

    def without_gap(self, chosen: Array) -> "Trials":
        """Credits the marked trials with their gap, so that it counts against nothing else."""
        return replace(self, credits=self.credits + self.gap(chosen) * chosen)

    def effective_count(self, chosen: Array) -> float:
        """Says how many independent trials would be as precise as the marked ones."""
        images = self.images[chosen]
        weights = self.weights[chosen]
        shared = np.sum(np.bincount(images, weights) ** 2) / np.sum(weights**2)
        return effective_size(weights) / float(1 + self.correlation * (shared - 1))

    @cached_property
    def shortfalls(self) -> Array:
        """How far each trial's credit is below its class's accuracy, times its weight."""
        usual = self._class_accuracies(np.ones(len(self.images), bool))[self.classes]
        return np.asarray(self.weights * (usual - self.credits))

    @cached_property
    def correlation(self) -> float:
        """How alike two trials of one image go, from 0 to 1."""
        squares = np.sum(self.shortfalls**2)
        square_weights = np.sum(self.weights**2)
        pairs = np.sum(np.bincount(self.images, self.weights) ** 2) - square_weights
        if pairs < 1e-9 or not squares:
            return 0.0
        products = np.sum(np.bincount(self.images, self.shortfalls) ** 2) - squares
        return float(np.clip(products / pairs / (squares / square_weights), 0, 1))

    @cached_property
    def image_shortfalls(self) -> Array:
        """Each image's shortfall, scaled so that one with many trials varies as one with few does."""
        alone = np.bincount(self.images, self.weights**2)
        together = np.bincount(self.images, self.weights) ** 2
        spreads = np.sqrt(alone + self.correlation * (together - alone))
        return np.asarray(np.bincount(self.images, self.shortfalls) / spreads)

    @cached_property
    def class_sets(self) -> Array:
        """A number for each image, which the images that hold the same classes share."""
        held: list[set[int]] = [set() for _ in range(self.image_count)]
        for image, index in zip(self.images.tolist(), self.classes.tolist(), strict=True):
            held[image].add(index)
        numbers: dict[frozenset[int], int] = {}
        return np.array([numbers.setdefault(frozenset(classes), len(numbers)) for classes in held])

    def _class_accuracies(self, chosen: Array) -> Array:
        """Estimates each class's accuracy from the marked trials, also where it has few or none."""
        weights = self.weights * chosen
        hits = np.bincount(self.classes, weights * self.credits)
        totals = np.bincount(self.classes, weights)
        return np.asarray((hits + self._pull * self.accuracy(chosen)) / (totals + self._pull))

    @cached_property
    def _pull(self) -> float:
        """The variance within classes over that between them, by a one-way analysis of variance."""
        totals = np.bincount(self.classes, self.weights)
        means = np.bincount(self.classes, self.weights * self.credits) / totals
        spare_trials = len(self.classes) - len(totals)
        if len(totals) < 2 or not spare_trials:
            return STRONGEST_PULL
        within = np.sum(self.weights * (self.credits - means[self.classes]) ** 2) / spare_trials
        spread = np.sum(totals * (means - np.average(means, weights=totals)) ** 2)
        scale = totals.sum() - np.sum(totals**2) / totals.sum()
        between = (spread - (len(totals) - 1) * within) / scale
        if between <= 0:
            return STRONGEST_PULL
        return float(np.clip(within / between, WEAKEST_PULL, STRONGEST_PULL))


def numbered(values: Array) -> Array:
    """Numbers the distinct values from 0, and gives each entry its value's number."""
    return np.asarray(np.unique(values, return_inverse=True)[1])
