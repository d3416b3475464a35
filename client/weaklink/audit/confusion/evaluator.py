"""Measure accuracy with sets of channels off together, by really running the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import Channel
from weaklink.statistics import sample_weights

ChannelSets = Sequence[Sequence[Channel]]


@dataclass(frozen=True)
class Evaluator:
    """Some labelled images, in an order whose every prefix is balanced by class."""

    labels: Array
    # With nothing off.
    clean: Array
    # (sets, positions of images) -> predicted classes [sets, images].
    classify: Callable[[ChannelSets, Array], Array]
    # By class, the size of the set that these images are a sample of.
    class_sizes: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, count: float) -> Array:
        return np.arange(min(int(count), len(self)))

    def weights(self, images: Array | None = None) -> Array:
        return sample_weights(
            self.labels if images is None else self.labels[images], self.class_sizes
        )

    def accuracy(self, right: Array, images: Array | None = None) -> Array:
        """Over the last axis, with the classes weighted as they are in the larger set."""
        return np.asarray(np.average(right, axis=-1, weights=self.weights(images)))

    def clean_accuracy(self, images: Array | None = None) -> float:
        return float(self.accuracy(self.right([[]], images)[0], images))

    def right(self, sets: ChannelSets, images: Array | None = None) -> Array:
        """[sets, images]. Each distinct set is run once, and the empty set not at all."""
        images = self.first(len(self)) if images is None else images
        keys = [tuple(sorted(channels)) for channels in sets]
        distinct = list(dict.fromkeys(filter(None, keys)))
        results = (
            dict(zip(distinct, self.classify(distinct, images), strict=True)) if distinct else {}
        )
        rows = [results[key] if key else self.clean[images] for key in keys]
        return np.asarray(np.reshape(rows, (len(sets), len(images))) == self.labels[images])
