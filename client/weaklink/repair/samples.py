"""Labelled inputs, and the four sets of them that a repair works with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink.arrays import Array
from weaklink.remote.inputs import Inputs


@dataclass(frozen=True)
class Sample:
    inputs: Inputs
    labels: Array

    def __len__(self) -> int:
        return self.inputs.count

    def take(self, rows: Sequence[int] | Array) -> "Sample":
        return Sample(self.inputs.subset(rows), self.labels[np.asarray(rows, int)])


def together(first: Sample, *others: Sample) -> Sample:
    places = [(sample.inputs, row) for sample in (first, *others) for row in range(len(sample))]

    def read(rows: Sequence[int]) -> Array:
        return np.concatenate([places[row][0].read([places[row][1]]) for row in rows])

    def name(row: int) -> str:
        return places[row][0].name(places[row][1])

    labels = np.concatenate([sample.labels for sample in (first, *others)])
    return Sample(Inputs(len(places), first.inputs.shape, read, name), labels)


@dataclass(frozen=True)
class Samples:
    """No choice ever sees the unseen ones."""

    failures: Sample
    ordinary: Sample
    unseen_failures: Sample
    unseen_ordinary: Sample
    # How many of the fitted failures are not repeats, nor made from others; and a hash of them all.
    distinct_failures: int
    identity: str
    # By the class of each shortcut: the unseen images that carry it, as they come.
    carriers: dict[int, Sample] = field(default_factory=dict)
