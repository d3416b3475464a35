"""What the analyses that need real joint passes ask of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.confusion.weights import sample_weights
from weaklink.record.schema import Channel
from weaklink_proto.tensors import Array

Sets = Sequence[Sequence[Channel]]


@dataclass(frozen=True)
class Passes:
    """Some labelled images, in an order whose every prefix is balanced by class."""

    labels: Array
    # With nothing off.
    clean: Array
    # (sets, positions of images) -> predicted classes [sets, images].
    classify: Callable[[Sets, Array], Array]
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

    def right(self, sets: Sets, images: Array | None = None) -> Array:
        """[sets, images]. Each distinct set is run once, and the empty set not at all."""
        images = self.first(len(self)) if images is None else images
        keys = [tuple(sorted(channels)) for channels in sets]
        distinct = list(dict.fromkeys(filter(None, keys)))
        results = (
            dict(zip(distinct, self.classify(distinct, images), strict=True)) if distinct else {}
        )
        rows = [results[key] if key else self.clean[images] for key in keys]
        return np.asarray(np.reshape(rows, (len(sets), len(images))) == self.labels[images])
