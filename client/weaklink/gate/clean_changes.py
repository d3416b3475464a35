"""How the answers of two untouched models differ. Nothing here needs a sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.decisions import NOTHING
from weaklink.errors import InputError
from weaklink.gate.clean_evidence import CleanEvidence
from weaklink.gate.pairing import Change, Pairing
from weaklink.tasks.cases import Graded
from weaklink.tasks.changes import BoxFits
from weaklink.tasks.estimates import Differences, differences
from weaklink.tasks.measures import Measure

# Two audits are of the same data if they have this share of the baseline's in common.
SAME_DATA = 0.9
# A decision that holds by less than this much probability can turn in float16.
HAIR = 0.01


@dataclass(frozen=True)
class MetricChanges:
    """The changes in the figure that a task's users measure, such as mAP, and in each class's."""

    # It is None if the labels of either audit hold nothing.
    mean: Change | None
    classes: list[Change]
    # It is false if an audit holds only its totals, and not what each image adds to them.
    is_by_image: bool


class CleanChanges:
    """Compares two graded models' targets, in one way of running them.

    `renumbered` leads from the old model's classes to the new one's, and `way` is a place in their
    `ways`. A model that has only one way is run in that for any.
    """

    def __init__(
        self, old: CleanEvidence, new: CleanEvidence, renumbered: Array, way: int = 0
    ) -> None:
        self._old = old.ways[min(way, len(old.ways) - 1)]
        self._new = new.ways[min(way, len(new.ways) - 1)]
        self._renumbered = renumbered
        self._names = new.names
        self._task = new.task
        self._old_targets = self._old.targets(self._old.images)
        self._new_targets = self._new.targets(self._new.images)
        self.targets = self._paired_targets()
        # These hold each model's answer for each of its targets, in the new numbering.
        self._was = renumbered[self._old_targets.column("prediction")]
        self._now = self._new_targets.column("prediction")
        # These are the changes in the share of a class that is wrong, and that is taken for another.
        self.classes: dict[int, Change] = {}
        self.confusions: dict[tuple[int, int], Change] = {}
        old_margins = old.targets(old.images).column("margin")
        for label, part in self.targets.by_class.items():
            self._compare_class(label, part, old_margins)

    def _paired_targets(self) -> Pairing:
        old = self._old_targets
        new = self._new_targets
        labels = self._renumbered[old.labels], new.labels
        numbers = self._task.changes.target_numbers
        old_keys = list(zip(old.hashes, numbers(old.table, labels[0]).tolist(), strict=True))
        new_keys = list(zip(new.hashes, numbers(new.table, labels[1]).tolist(), strict=True))
        pairing = Pairing.of((old_keys, new_keys), labels, new.sizes[:-1], new.hashes)
        images = set(old.hashes) & set(new.hashes)
        both = max(len({key for key in keys if key[0] in images}) for keys in (old_keys, new_keys))
        if pairing.shared < SAME_DATA * both:
            raise InputError(
                f"The two audits give different labels to {both - pairing.shared:,} of the {both:,} "
                f"{self._task.words.target}s that they share. Audit both models on the same labels."
            )
        return pairing

    @property
    def shared_answers(self) -> tuple[Array, Array, Array]:
        """The label, the old answer and the new answer of each target that both models saw."""
        both = self.targets.in_both
        return both.new_labels, self._was[both.old], self._now[both.new]

    @property
    def shared_targets(self) -> pa.Table:
        """The new model's row for each of the `shared_answers`."""
        return self._new_targets.table.take(self.targets.in_both.new)

    @cached_property
    def errors(self) -> Change:
        targets = self.targets
        was_wrong = self._was[targets.old] != targets.old_labels
        return targets.change("errors", was_wrong, self._now[targets.new] != targets.new_labels)

    def _compare_class(self, label: int, part: Pairing, old_margins: Array) -> None:
        was = self._was[part.old]
        now = self._now[part.new]
        is_lost = (was[: part.shared] == label) & (now[: part.shared] != label)
        lost_margins = old_margins[part.old[: part.shared][is_lost]]
        is_by_a_hair = bool(is_lost.any() and (lost_margins < HAIR).all())
        change = part.change(self._names[label], was != label, now != label)
        self.classes[label] = replace(change, is_by_a_hair=is_by_a_hair)
        # A target that is lost to nothing is no confusion.
        for other in sorted({*was.tolist(), *now.tolist()} - {label, NOTHING}):
            name = f"{self._names[label]} taken for {self._names[other]}"
            change = part.change(name, was == other, now == other)
            self.confusions[label, other] = replace(change, is_by_a_hair=is_by_a_hair)

    @cached_property
    def images(self) -> Pairing:
        """The two models' images, paired."""
        return self._old.images.paired_with(self._new.images)

    def false_decisions(self) -> Change:
        """Compares the decisions that have no label, as a share of the targets."""
        per_image = max(len(self._new_targets) / len(self._new.images), 1)
        was = self._old.counts_by_image(self._false_cases(self._old))[self.images.old] / per_image
        now = self._new.counts_by_image(self._false_cases(self._new))[self.images.new] / per_image
        return self.images.change(f"false {self._task.words.target}s", was, now)

    def _false_cases(self, model: CleanEvidence) -> pa.Table:
        return model.false_cases

    def regions(self) -> list[Change]:
        """Compares what each class's regions fall short of an IoU of 1, if the task has regions."""
        old = self._task.changes.region_ious(self._old_targets.table)
        new = self._task.changes.region_ious(self._new_targets.table)
        if old is None or new is None:
            return []
        return [
            part.change(self._names[label], 1 - old[part.old], 1 - new[part.new])
            for label, part in self.targets.by_class.items()
        ]

    @cached_property
    def box_fits(self) -> BoxFits | None:
        old = self._old_targets.table.take(self.targets.in_both.old)
        return self._task.changes.box_fits(old, self.shared_targets)

    def boxes(self) -> Change | None:
        """Compares what the boxes fall short of an IoU of 1, for the objects that both models find."""
        if not (fits := self.box_fits):
            return None
        labels, was, now = self.shared_answers
        kept = np.flatnonzero((was == labels) & (now == labels) & fits.is_matched)
        if not len(kept):
            return None
        part = self.targets.part(kept, kept)
        return part.change("boxes", 1 - fits.old_ious[kept], 1 - fits.new_ious[kept])

    @cached_property
    def _graded(self) -> tuple[tuple[list[Graded], Array], tuple[list[Graded], Array]] | None:
        old = self._old.graded(self._old.images)
        new = self._new.graded(self._new.images)
        return (old, new) if old and new else None

    def _differences(self, measure: Callable[[list[Graded]], Measure]) -> Differences:
        assert self._graded
        (old, old_hashes), (new, new_hashes) = self._graded
        hashes = old_hashes, new_hashes
        is_paired = self.images.is_paired
        return differences(measure(old), measure(new), hashes, is_paired, self._renumbered[:-1])

    def usual_metric(self) -> Change | None:
        """Compares the field's usual figure, if that is another than the one that `metrics` has."""
        grader = self._new.grader
        if grader.metric_name == grader.measure_name or not self._graded:
            return None
        mean = self._differences(grader.usual_measure).mean
        return Change.in_figure(grader.metric_name, mean) if mean else None

    @cached_property
    def metrics(self) -> MetricChanges:
        if not self._graded:
            return self._changes_in_totals()
        figures = self._differences(self._new.grader.measure)
        name = self._new.grader.measure_name
        mean = Change.in_figure(name, figures.mean) if figures.mean else None
        classes = [Change.in_figure(self._names[i], each) for i, each in figures.classes.items()]
        return MetricChanges(mean, classes, is_by_image=True)

    def _changes_in_totals(self) -> MetricChanges:
        name = self._new.grader.metric_name
        before = self._old.recorded_metric
        after = self._new.recorded_metric
        if before is None or after is None:
            return MetricChanges(None, [], is_by_image=False)
        images = min(len(self._old.images), len(self._new.images))
        earlier = {self._renumbered[index]: iou for index, iou in self._old.recorded_ious.items()}
        classes = []
        for index, (now, holders) in self._new.recorded_ious.items():
            if index in earlier:
                was, old_holders = earlier[index]
                classes.append(
                    Change.in_total(self._names[index], was, now, min(old_holders, holders))
                )
        mean = Change.in_total(name, before, after, images)
        return MetricChanges(mean, classes, is_by_image=False)
