"""Measure accuracy with sets of channels off together, by really running the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import Channel
from weaklink.schema import Interval
from weaklink.statistics import difference_interval, effective_size, image_weights, mean_interval

ChannelSets = Sequence[Sequence[Channel]]


@dataclass(frozen=True)
class Evaluator:
    """Some images, in an order whose every prefix is balanced by class."""

    # Their clean OUTCOMEs, and the group that each was sampled in.
    outcomes: Array
    strata: Array
    # (sets, places of images) -> credits [sets, images].
    measure: Callable[[ChannelSets, Array], Array]
    # By group, the size of the set that these images are a sample of.
    class_sizes: Array | None = None

    def __len__(self) -> int:
        return len(self.outcomes)

    def first(self, count: float) -> Array:
        return np.arange(min(int(count), len(self)))

    def weights(self, images: Array | None = None) -> Array:
        images = self.first(len(self)) if images is None else images
        return image_weights(self.strata[images], self.class_sizes, self.outcomes["weight"][images])

    def accuracy(self, right: Array, images: Array | None = None) -> Array:
        """Over the last axis, with the classes weighted as they are in the larger set."""
        return np.asarray(np.average(right, axis=-1, weights=self.weights(images)))

    def clean_accuracy(self, images: Array | None = None) -> float:
        return float(self.accuracy(self.right([[]], images)[0], images))

    def losses(self, sets: ChannelSets, images: Array) -> list[tuple[float, Interval]]:
        """The accuracy that each set costs, with its 95% interval."""
        return [self.loss(right, images) for right in self.right(sets, images)]

    def loss(self, right: Array, images: Array) -> tuple[float, Interval]:
        """The accuracy that is lost where the images have these credits, with its 95% interval."""
        changes = self.outcomes["credit"][images] - right
        lost = float(self.accuracy(np.maximum(changes, 0), images))
        gained = float(self.accuracy(np.maximum(-changes, 0), images))
        loss = lost - gained
        weights = self.weights(images)
        targets = self.outcomes["weight"][images]
        if targets.max() <= 1:
            return loss, difference_interval(lost, gained, effective_size(weights))
        # An image can lose some of its targets and keep the rest. This is a ratio's interval.
        each = weights * changes - loss * (weights - 1)
        return loss, mean_interval(each, step=1 / targets.mean())

    @property
    def chance(self) -> float:
        """The accuracy of a model that ignores the images."""
        chances = self.outcomes["chance"]
        return float(self.accuracy(chances) if np.ptp(chances) else chances[0])

    def right(self, sets: ChannelSets, images: Array | None = None) -> Array:
        """Each image's credit: [sets, images]. Each distinct set is run once, and the empty set not at all."""
        images = self.first(len(self)) if images is None else images
        keys = [tuple(sorted(channels)) for channels in sets]
        distinct = list(dict.fromkeys(filter(None, keys)))
        results = (
            dict(zip(distinct, self.measure(distinct, images), strict=True)) if distinct else {}
        )
        rows = [results[key] if key else self.outcomes["credit"][images] for key in keys]
        return np.reshape(rows, (len(sets), len(images)))
