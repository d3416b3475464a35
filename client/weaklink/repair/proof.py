"""Run the file as it would ship, on the images that no choice has seen, and judge it."""

from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.model import Model
from weaklink.repair.record import ClassChange, Crutch, Figures, Verdict
from weaklink.repair.samples import Sample, Samples
from weaklink.schema import Interval
from weaklink.statistics import log_probabilities, loss_interval


@dataclass(frozen=True)
class Answers:
    """Log-probabilities, in a default ONNX Runtime session."""

    failures: Array
    ordinary: Array
    carriers: dict[int, Array]

    @classmethod
    def of(cls, model: Model, samples: Samples) -> "Answers":
        def logs(sample: Sample) -> Array:
            batches = remote.predict(model, sample.inputs, as_shipped=True)
            scores = np.concatenate([np.empty((0, model.classes)), *batches])
            return log_probabilities(scores, model.info.probabilities)

        carriers = {index: logs(sample) for index, sample in samples.carriers.items()}
        return cls(logs(samples.unseen_failures), logs(samples.unseen_ordinary), carriers)


@dataclass(frozen=True)
class Proof:
    samples: Samples
    before: Answers
    after: Answers

    def figures(self, answers: Answers, bias: Array | float = 0) -> Figures:
        failures = (answers.failures + bias).argmax(axis=1)
        labels = self.samples.unseen_failures.labels
        is_right = failures == labels
        return Figures(
            failures_right=int(is_right.sum()),
            failures_unchanged=int(
                np.sum((failures == self.before.failures.argmax(axis=1)) & ~is_right)
            ),
            accuracy=float(self._is_right(answers, bias).mean()),
        )

    def _is_right(self, answers: Answers, bias: Array | float = 0) -> Array:
        return np.asarray(
            (answers.ordinary + bias).argmax(axis=1) == self.samples.unseen_ordinary.labels
        )

    @property
    def loss_interval(self) -> Interval:
        return loss_interval(self._is_right(self.before), self._is_right(self.after))

    def verdict(self, budget: float | None, fitted_loss: float | None) -> Verdict:
        """`fitted_loss` is None for channels that the user chose, which need only change something."""
        before = self.figures(self.before)
        after = self.figures(self.after)
        loss = before.accuracy - after.accuracy
        if fitted_loss is None:
            pairs = (
                (self.before.ordinary, self.after.ordinary),
                (self.before.failures, self.after.failures),
            )
            achieves = not all(np.allclose(*pair, atol=1e-4) for pair in pairs)
        else:
            is_better = after.failures_right > before.failures_right
            achieves = is_better and 2 * after.failures_unchanged <= len(self.before.failures)
            # A choice that kept the budget is overruled only where the unseen images clearly disagree.
            loss = self.loss_interval[0] if fitted_loss <= (budget or 0) else loss
        if not achieves:
            return "achieves nothing"
        return "over budget" if budget is not None and loss > budget + 1e-12 else "repaired"

    def per_class(self) -> list[ClassChange]:
        """The largest loss first."""
        labels = self.samples.unseen_ordinary.labels
        counts = np.bincount(labels)
        before, after = (np.bincount(labels, self._is_right(x)) for x in (self.before, self.after))
        return [
            ClassChange(
                class_index=x,
                images=counts[x],
                before=before[x] / counts[x],
                after=after[x] / counts[x],
            )
            for x in np.argsort(after - before, kind="stable").tolist()
            if counts[x]
        ]

    def crutches(self) -> list[Crutch]:
        def right(answers: Answers, index: int) -> int:
            return int(
                np.sum(
                    answers.carriers[index].argmax(axis=1) == self.samples.carriers[index].labels
                )
            )

        return [
            Crutch(
                class_index=x,
                carriers=len(own),
                right_before=right(self.before, x),
                right_after=right(self.after, x),
            )
            for x, own in self.samples.carriers.items()
        ]
