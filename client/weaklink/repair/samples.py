"""Labelled inputs, and the sets of them that a repair works with."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs

NO_SHORTCUT = -1


@dataclass(frozen=True)
class Sample:
    inputs: Inputs
    labels: Array

    def __len__(self) -> int:
        return self.inputs.count

    def take(self, rows: Sequence[int] | Array) -> "Sample":
        return Sample(self.inputs.subset(rows), self.labels[np.asarray(rows, int)])


def together(first: Sample, *others: Sample) -> Sample:
    parts = [sample.inputs for sample in (first, *others)]
    places = [(part, row) for part, inputs in enumerate(parts) for row in range(inputs.count)]

    def read(rows: Sequence[int]) -> Array:
        runs = itertools.groupby((places[row] for row in rows), key=lambda place: place[0])
        return np.concatenate([parts[part].read([row for _, row in run]) for part, run in runs])

    def name(row: int) -> str:
        part, own_row = places[row]
        return parts[part].name(own_row)

    labels = np.concatenate([sample.labels for sample in (first, *others)])
    return Sample(Inputs(len(places), first.inputs.shape, read, name), labels)


@dataclass(frozen=True)
class OrdinaryLogs:
    """A model's log-probabilities for both forms of the ordinary images, each [images, classes]."""

    as_they_come: Array
    covered: Array


@dataclass(frozen=True)
class OrdinarySample:
    """The user's ordinary images, in two forms.

    What a repair costs is measured on them as they come. But a fit cannot both remove a shortcut and
    keep the answers that rest on it, so it sees them with every proven shortcut covered.
    """

    as_they_come: Sample
    covered: Sample
    # For each image: the class whose shortcut it carries, or NO_SHORTCUT.
    shortcuts: Array

    def __len__(self) -> int:
        return len(self.as_they_come)

    @property
    def labels(self) -> Array:
        return self.as_they_come.labels

    @property
    def carriers(self) -> Array:
        """The rows in which the two forms differ."""
        return np.flatnonzero(self.shortcuts != NO_SHORTCUT)

    def take(self, rows: Array) -> "OrdinarySample":
        return OrdinarySample(
            self.as_they_come.take(rows), self.covered.take(rows), self.shortcuts[rows]
        )

    def logs(self, run: Callable[[Sample], Array]) -> OrdinaryLogs:
        """`run` gives a model's log-probabilities. Only the carriers are run twice."""
        as_they_come = run(self.as_they_come)
        covered = as_they_come.copy()
        if len(self.carriers):
            covered[self.carriers] = run(self.covered.take(self.carriers))
        return OrdinaryLogs(as_they_come, covered)


@dataclass(frozen=True)
class Samples:
    """No choice ever sees the unseen failures, or the ordinary images that are marked as unseen."""

    failures: Sample
    unseen_failures: Sample
    all_ordinary: OrdinarySample
    is_unseen: Array
    # How many of the fitted failures are not repeats, nor made from others; and a hash of them all.
    distinct_failures: int
    identity: str
    # Whether the failures were made by pasting a shortcut on ordinary images.
    are_pasted: bool = False

    @cached_property
    def ordinary(self) -> OrdinarySample:
        """The ordinary images that may be fitted."""
        return self.all_ordinary.take(np.flatnonzero(~self.is_unseen))
