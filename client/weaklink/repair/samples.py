"""Labelled inputs, and the sets of them that a repair works with.

Throughout this package, `logs` are a model's log-probabilities, [images, classes].
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.conditions.condition import Condition
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.repair.record import Cue
from weaklink.statistics import log_probabilities
from weaklink.subject.prepared import Prepared

NO_SHORTCUT = -1


@dataclass(frozen=True)
class Sample:
    """Some model-ready images, each with its class."""

    inputs: Inputs
    labels: Array

    @classmethod
    def of_outcomes(cls, data: Prepared, outcomes: Array) -> "Sample":
        return cls(data.inputs.subset(outcomes["row"].tolist()), outcomes["label"])

    def __len__(self) -> int:
        return self.inputs.count

    def take(self, rows: Sequence[int] | Array) -> "Sample":
        return Sample(self.inputs.subset(rows), self.labels[np.asarray(rows, int)])

    def first(self, count: int) -> "Sample":
        return self.take(range(min(count, len(self))))

    def logs(self, model: Model, off: Sequence[Channel] = (), as_shipped: bool = False) -> Array:
        """Run the model on these images.

        `as_shipped` runs its file in a default ONNX Runtime session, as its user would. A quantized
        model's answers can differ there.
        """
        batches = remote.predict(model, self.inputs, off, as_shipped=as_shipped)
        scores = np.concatenate([np.empty((0, model.classes)), *batches])
        return log_probabilities(scores, model.info.probabilities)

    def is_right(self, logs: Array) -> Array:
        return np.asarray(logs.argmax(axis=1) == self.labels)

    def accuracy(self, logs: Array) -> float:
        return float(self.is_right(logs).mean())

    def cross_entropy(self, logs: Array) -> float:
        return float(-logs[np.arange(len(self)), self.labels].mean())

    def class_accuracies(self, logs: Array) -> list[float | None]:
        """The share of each class's images that is right, or None for a class that has no image."""
        sizes = np.bincount(self.labels, minlength=logs.shape[1]).tolist()
        right = np.bincount(self.labels[self.is_right(logs)], minlength=len(sizes)).tolist()
        return [count / size if size else None for count, size in zip(right, sizes, strict=True)]


def together(*samples: Sample) -> Sample:
    """Join samples, one after another, without reading their images."""
    parts = [sample.inputs for sample in samples]
    places = [(part, row) for part, inputs in enumerate(parts) for row in range(inputs.count)]

    def read(rows: Sequence[int]) -> Array:
        runs = itertools.groupby((places[row] for row in rows), key=lambda place: place[0])
        return np.concatenate([parts[part].read([row for _, row in run]) for part, run in runs])

    def name(row: int) -> str:
        part, row_in_part = places[row]
        return parts[part].name(row_in_part)

    labels = np.concatenate([sample.labels for sample in samples])
    return Sample(Inputs(len(places), parts[0].shape, read, name), labels)


@dataclass(frozen=True)
class Altered:
    """Ordinary images after a condition or a shortcut has changed them, and as they came."""

    changed: Sample
    originals: Sample

    def __len__(self) -> int:
        return len(self.changed)

    def where(self, is_kept: Array) -> "Altered":
        rows = np.flatnonzero(is_kept)
        return Altered(self.changed.take(rows), self.originals.take(rows))

    @classmethod
    def joined(cls, parts: Sequence["Altered"]) -> "Altered":
        changed = together(*(part.changed for part in parts))
        return cls(changed, together(*(part.originals for part in parts)))


@dataclass(frozen=True)
class Logs:
    """One model's log-probabilities for each sample of a `RepairImages`."""

    failures: Array
    ordinary: Array
    covered: Array
    changed: Sequence[Array] = ()

    def plus(self, bias: Array) -> "Logs":
        """Add a bias [classes]. The sums give the right top classes, but are not normalised."""
        changed = [logs + bias for logs in self.changed]
        return Logs(self.failures + bias, self.ordinary + bias, self.covered + bias, changed)


@dataclass(frozen=True)
class RepairImages:
    """Some failures, and some of the user's ordinary images in two forms.

    What a repair costs is measured on the ordinary images as they come. But a fit cannot both remove
    a shortcut and keep the answers that rest on it, so it sees them with every proven shortcut covered.
    To *cover* a patch is to paint it over, and to cover a look is to take it away.
    """

    failures: Sample
    ordinary: Sample
    covered: Sample
    # Each ordinary image carries the shortcut of this class, or has NO_SHORTCUT.
    shortcuts: Array
    # These are the unseen ordinary images under each condition. Only the proof has them.
    changed: Mapping[Condition, Sample] = field(default_factory=dict)

    @property
    def carriers(self) -> Array:
        """The rows in which the two forms differ."""
        return np.flatnonzero(self.shortcuts != NO_SHORTCUT)

    def logs(self, run: Callable[[Sample], Array]) -> Logs:
        """Run a model on each sample.

        Of the ordinary images, only the carriers are run in both forms.
        """
        failures = run(self.failures)
        ordinary = run(self.ordinary)
        covered = ordinary.copy()
        if len(self.carriers):
            covered[self.carriers] = run(self.covered.take(self.carriers))
        return Logs(failures, ordinary, covered, list(map(run, self.changed.values())))


@dataclass(frozen=True)
class Samples:
    """All the images of a repair. No choice ever sees those that are called unseen."""

    # The proof runs on the unseen failures, and on all the ordinary images.
    proving: RepairImages
    # This marks the ordinary images that are unseen.
    is_unseen: Array
    fitted_failures: Sample
    # This many of the first fitted failures are real and distinct. The rest are repeats, or are made
    # from others, or are images that a condition leaves right, and that a repair must not break.
    distinct_failures: int
    # This is a hash of all the failures.
    identity: str
    # The failures may have been made by putting shortcuts on ordinary images.
    are_pasted: bool = False
    # Each shortcut that is known to cause failures has the rows of the unseen ones that it causes.
    cues: Sequence[tuple[Cue, Array]] = ()
    # If the failures were made from ordinary images, this has the image behind each unseen one.
    originals: Sample | None = None

    @cached_property
    def fitted(self) -> RepairImages:
        """The images that the channels are chosen on."""
        rows = np.flatnonzero(~self.is_unseen)
        ordinary = self.proving.ordinary.take(rows)
        covered = self.proving.covered.take(rows)
        return RepairImages(self.fitted_failures, ordinary, covered, self.proving.shortcuts[rows])
