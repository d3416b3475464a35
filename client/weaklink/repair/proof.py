"""Run the file as it would ship, and judge it.

What it mends is measured on the failures that no choice has seen. What it costs is measured on all
the ordinary images as they come, as the gate measures it. The unseen ones among them show whether
that cost holds beyond the images that were fitted.
"""

from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.export import shipped_logs
from weaklink.model import Model
from weaklink.repair.record import ClassChange, Figures, ShortcutReliance
from weaklink.repair.samples import OrdinaryLogs, Sample, Samples
from weaklink.schema import Interval
from weaklink.statistics import loss_interval


@dataclass(frozen=True)
class ShippedLogs:
    """A model's log-probabilities in a default ONNX Runtime session."""

    unseen_failures: Array
    ordinary: OrdinaryLogs

    @classmethod
    def of(cls, model: Model, samples: Samples) -> "ShippedLogs":
        def logs(sample: Sample) -> Array:
            return shipped_logs(model, sample.inputs)

        return cls(logs(samples.unseen_failures), samples.all_ordinary.logs(logs))


@dataclass(frozen=True)
class Proof:
    samples: Samples
    before: ShippedLogs
    after: ShippedLogs

    def figures(self, logs: ShippedLogs, bias: Array | float = 0) -> Figures:
        answers = (logs.unseen_failures + bias).argmax(axis=1)
        is_mended = answers == self.samples.unseen_failures.labels
        is_unchanged = answers == self.before.unseen_failures.argmax(axis=1)
        is_right = self._is_right(logs.ordinary.as_they_come + bias)
        is_right_covered = self._is_right(logs.ordinary.covered + bias)
        return Figures(
            failures_right=int(is_mended.sum()),
            failures_unchanged=int(np.sum(is_unchanged & ~is_mended)),
            accuracy=float(is_right.mean()),
            unseen_accuracy=float(is_right[self.samples.is_unseen].mean()),
            covered_accuracy=float(is_right_covered.mean()) if self._has_carriers else None,
        )

    @property
    def _has_carriers(self) -> bool:
        return len(self.samples.all_ordinary.carriers) > 0

    def _is_right(self, logs: Array) -> Array:
        return np.asarray(logs.argmax(axis=1) == self.samples.all_ordinary.labels)

    @property
    def _was_and_is_right(self) -> tuple[Array, Array]:
        """Which of the ordinary images, as they come, are right before and after."""
        return (
            self._is_right(self.before.ordinary.as_they_come),
            self._is_right(self.after.ordinary.as_they_come),
        )

    @property
    def loss_interval(self) -> Interval:
        was_right, is_right = self._was_and_is_right
        is_unseen = self.samples.is_unseen
        return loss_interval(was_right[is_unseen], is_right[is_unseen])

    @property
    def least_budget(self) -> float:
        """The accuracy lost on all the images, or more if the unseen ones clearly lose more."""
        was_right, is_right = self._was_and_is_right
        loss = (int(was_right.sum()) - int(is_right.sum())) / len(was_right)
        return max(loss, self.loss_interval[0])

    @property
    def changes_scores(self) -> bool:
        pairs = (
            (self.before.ordinary.as_they_come, self.after.ordinary.as_they_come),
            (self.before.unseen_failures, self.after.unseen_failures),
        )
        return not all(np.allclose(*pair, atol=1e-4) for pair in pairs)

    @property
    def mends_failures(self) -> bool:
        """Whether more of them are right, and at least half have lost their wrong answer."""
        before = self.figures(self.before)
        after = self.figures(self.after)
        is_better = after.failures_right > before.failures_right
        return is_better and 2 * after.failures_unchanged <= len(self.samples.unseen_failures)

    def per_class(self) -> list[ClassChange]:
        """The largest loss first."""
        labels = self.samples.all_ordinary.labels
        counts = np.bincount(labels)

        def right(logs: Array) -> Array:
            return np.bincount(labels, self._is_right(logs))

        before = right(self.before.ordinary.as_they_come)
        after = right(self.after.ordinary.as_they_come)
        covered_before = right(self.before.ordinary.covered)
        covered_after = right(self.after.ordinary.covered)
        has_carriers = self._has_carriers
        return [
            ClassChange(
                class_index=index,
                images=counts[index],
                before=before[index] / counts[index],
                after=after[index] / counts[index],
                covered_before=covered_before[index] / counts[index] if has_carriers else None,
                covered_after=covered_after[index] / counts[index] if has_carriers else None,
            )
            for index in np.argsort(after - before, kind="stable").tolist()
            if counts[index]
        ]

    def reliances(self) -> list[ShortcutReliance]:
        ordinary = self.samples.all_ordinary
        was_right, is_right = self._was_and_is_right
        reliances = []
        for index in np.unique(ordinary.shortcuts[ordinary.carriers]).tolist():
            is_carrier = ordinary.shortcuts == index
            reliance = ShortcutReliance(
                class_index=index,
                carriers=int(is_carrier.sum()),
                right_before=int(was_right[is_carrier].sum()),
                right_after=int(is_right[is_carrier].sum()),
            )
            reliances.append(reliance)
        return reliances
