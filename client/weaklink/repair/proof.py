"""Run the repaired file as it would ship, and judge it.

What it mends is measured on the failures that no choice has seen. What it costs is measured on all
the ordinary images as they come, as the gate measures it. The unseen ones among them show whether
that cost holds beyond the images that were fitted. What it gains under a condition is measured on
all the unseen images, since it may break some there while it mends others.
"""

import numpy as np

from weaklink.arrays import Array
from weaklink.model import Model
from weaklink.repair.record import (
    ClassChange,
    ConditionGain,
    CueChange,
    Figures,
    Gain,
    ShortcutReliance,
)
from weaklink.repair.samples import Logs, Sample, Samples
from weaklink.statistics import loss_interval, mean_interval


def shipped_logs(model: Model, samples: Samples) -> Logs:
    """Run a model's file on the images of the proof, in a default ONNX Runtime session."""
    return samples.proving.logs(lambda sample: sample.logs(model, as_shipped=True))


class Proof:
    """Compares the `shipped_logs` of the original file with those of the repaired one."""

    def __init__(self, samples: Samples, before: Logs, after: Logs) -> None:
        self.samples = samples
        self.before = before
        self.after = after
        self._images = samples.proving
        # These say which of the ordinary images, as they come, each file gets right.
        self._was_right = self._images.ordinary.is_right(before.ordinary)
        self._is_right = self._images.ordinary.is_right(after.ordinary)
        is_unseen = samples.is_unseen
        self.loss_interval = loss_interval(self._was_right[is_unseen], self._is_right[is_unseen])

    def figures(self, logs: Logs) -> Figures:
        images = self._images
        is_mended = images.failures.is_right(logs.failures)
        is_unchanged = logs.failures.argmax(axis=1) == self.before.failures.argmax(axis=1)
        is_right = images.ordinary.is_right(logs.ordinary)
        return Figures(
            failures_right=int(is_mended.sum()),
            failures_unchanged=int(np.sum(is_unchanged & ~is_mended)),
            accuracy=float(is_right.mean()),
            unseen_accuracy=float(is_right[self.samples.is_unseen].mean()),
            covered_accuracy=images.covered.accuracy(logs.covered)
            if images.carriers.size
            else None,
            condition_accuracy=float(self._is_right_under(logs).mean()) if images.changed else None,
        )

    def _is_right_under(self, logs: Logs) -> Array:
        """Mark the unseen images that are right under each condition: [conditions, images]."""
        return np.array(list(map(Sample.is_right, self._images.changed.values(), logs.changed)))

    def _gain(self, conditions: slice) -> Gain:
        was_right = self._is_right_under(self.before)[conditions]
        is_right = self._is_right_under(self.after)[conditions]
        # An image counts once, however many conditions it is seen under.
        by_image = is_right.mean(axis=0) - was_right.mean(axis=0)
        return Gain(
            before=was_right.mean(),
            after=is_right.mean(),
            interval=mean_interval(by_image, step=1),
            harm=self._was_right[self.samples.is_unseen].mean() - was_right.mean(),
            mended=int(np.sum(is_right & ~was_right)),
            broken=int(np.sum(was_right & ~is_right)),
        )

    @property
    def condition_gain(self) -> Gain | None:
        """The gain under all the conditions together, if there are any."""
        return self._gain(slice(None)) if self._images.changed else None

    def per_condition(self) -> list[ConditionGain]:
        return [
            ConditionGain(
                name=condition.name,
                strength=condition.strength,
                **dict(self._gain(slice(place, place + 1))),
            )
            for place, condition in enumerate(self._images.changed)
        ]

    def per_cue(self) -> list[CueChange]:
        """Count what becomes of each shortcut's unseen failures."""
        answers = self.after.failures.argmax(axis=1)
        is_right = self._images.failures.is_right(self.after.failures)
        return [
            CueChange(
                **dict(cue),
                failures=len(rows),
                failures_unchanged=int(np.sum(answers[rows] == cue.class_index)),
                failures_right=int(np.sum(is_right[rows])),
            )
            for cue, rows in self.samples.cues
        ]

    @property
    def least_budget(self) -> float:
        """The accuracy that is lost on all the images, or more if the unseen ones clearly lose more."""
        loss = (int(self._was_right.sum()) - int(self._is_right.sum())) / len(self._was_right)
        return max(loss, self.loss_interval[0])

    @property
    def changes_scores(self) -> bool:
        keeps_ordinary = np.allclose(self.before.ordinary, self.after.ordinary, atol=1e-4)
        keeps_failures = np.allclose(self.before.failures, self.after.failures, atol=1e-4)
        return not (keeps_ordinary and keeps_failures)

    @property
    def mends_failures(self) -> bool:
        """Tells whether more failures are right than before, and at least half have lost their wrong answer.

        Under a condition, the accuracy must instead have risen clearly, and by enough.
        """
        if gain := self.condition_gain:
            return gain.is_worthwhile
        after = self.figures(self.after)
        is_better = after.failures_right > self.figures(self.before).failures_right
        return is_better and 2 * after.failures_unchanged <= len(self._images.failures)

    def per_class(self) -> list[ClassChange]:
        """List each class that has images, the one that loses most of them first."""
        ordinary = self._images.ordinary
        logs = {"before": self.before.ordinary, "after": self.after.ordinary}
        if self._images.carriers.size:
            logs |= {"covered_before": self.before.covered, "covered_after": self.after.covered}
        accuracies = {field: ordinary.class_accuracies(logs[field]) for field in logs}
        sizes = np.bincount(ordinary.labels)
        gained = np.bincount(ordinary.labels, self._is_right.astype(int) - self._was_right)
        return [
            ClassChange(
                class_index=index,
                images=sizes[index],
                **{field: accuracies[field][index] for field in accuracies},
            )
            for index in np.argsort(gained, kind="stable").tolist()
            if sizes[index]
        ]

    def reliances(self) -> list[ShortcutReliance]:
        """Count, for each shortcut, the ordinary images that carry it and how many of them are right."""
        shortcuts = self._images.shortcuts
        return [
            ShortcutReliance(
                class_index=index,
                carriers=int(np.sum(shortcuts == index)),
                right_before=int(self._was_right[shortcuts == index].sum()),
                right_after=int(self._is_right[shortcuts == index].sum()),
            )
            for index in np.unique(shortcuts[self._images.carriers]).tolist()
        ]
