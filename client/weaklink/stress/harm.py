"""Sum up a pass, and judge whether its condition does harm.

A loss is *harm* if it is large enough to matter and is statistically clear, allowing for every
condition that the test could have tried. Each is paired with the clean pass, image by image.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weaklink.conditions.condition import Condition
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.pairing import Change
from weaklink.paired.changes import FirmChanges, accuracy_change, interval_about
from weaklink.paired.evidence import Basis
from weaklink.stress.choices import group_of
from weaklink.stress.passes import Pass
from weaklink.stress.record import (
    WORST_FIRST,
    Absorber,
    Aspect,
    ClassRecall,
    ConditionFigures,
    Loss,
    RunFigures,
    Status,
)
from weaklink.tasks.estimates import differences

# A whole test calls a condition harmful that costs nothing with at most this chance.
FALSE_ALARM_RATE = 0.05
# One class's loss matters from this many times the tolerance.
CLASS_FACTOR = 4
# The images clear a condition if they rule out a loss of this many times the tolerance, or of the
# second figure.
CLEARING_FACTOR = 2
LEAST_CLEARING_MARGIN = 0.05
# The tolerance shrinks in proportion for a clean figure below this, which has little to lose.
LOW_FIGURE = 0.25


def run_figures(run: Pass) -> RunFigures:
    evidence = run.evidence
    targets = evidence.targets(evidence.images)
    labels = targets.column("label")
    counts = np.bincount(labels)
    found = np.bincount(labels, labels == targets.column("prediction"))
    by_class = run.measure.per_class(np.ones(len(run.rows), bool)) if run.measure else None
    return RunFigures(
        accuracy=evidence.share_right,
        metric=run.measure.value if run.measure else None,
        false=None if run.false_counts is None else int(run.false_counts.sum()),
        per_class=[
            ClassRecall(
                class_index=index,
                targets=counts[index],
                recall=found[index] / counts[index],
                metric=None if by_class is None else by_class[index],
            )
            for index in np.flatnonzero(counts).tolist()
        ],
    )


class HarmJudge:
    """It compares passes with the clean one. `conditions` counts all that the test could try."""

    def __init__(self, basis: Basis, clean: Pass, tolerance: float, conditions: int) -> None:
        self._basis = basis
        self._clean = clean
        self._tolerance = tolerance
        self._risk = FALSE_ALARM_RATE / conditions

    def figures(self, condition: Condition, run: Pass) -> ConditionFigures:
        kind = CleanChanges if self._basis.is_labelled else FirmChanges
        changes = kind(self._clean.evidence, run.evidence, self._basis.same_numbers)
        overall = dict(self._overall_changes(run, changes))
        # The classes together get as much of the risk as one overall figure.
        risk = self._risk / (len(overall) + 1)
        losses = [self._loss(aspect, change, risk) for aspect, change in overall.items()]
        losses.sort(key=lambda loss: (WORST_FIRST.index(loss.status), -_size_of(loss)))

        by_class = _class_changes(changes)
        harmed_classes = self._suffering(by_class, CLASS_FACTOR * self._tolerance, risk)
        if harmed_classes and losses[0].status != "harmful":
            losses.insert(0, harmed_classes[0])
        suffering = []
        if losses[0].status == "harmful":
            # Once a harm is shown, naming its classes need not allow for the other conditions.
            suffering = self._suffering(by_class, self._tolerance, FALSE_ALARM_RATE)
        return ConditionFigures(
            name=condition.name,
            strength=condition.strength,
            group=group_of(condition),
            words=condition.words,
            status=losses[0].status,
            losses=losses,
            suffering=suffering,
            absorber=_absorber(changes),
            false_class=self._false_class(run),
            not_finite=run.not_finite,
            **dict(run_figures(run)),
        )

    def _overall_changes(self, run: Pass, changes: CleanChanges) -> Iterator[tuple[Aspect, Change]]:
        clean = self._clean
        if self._basis.is_labelled:
            change = accuracy_change(clean.evidence, run.evidence, changes)
            # A pairing counts copies of an image once, and an accuracy counts every image.
            before = 1 - clean.evidence.share_right
            yield "accuracy", replace(change, before=before, after=1 - run.evidence.share_right)
        else:
            yield "accuracy", changes.errors
        if run.false_counts is not None:
            yield "false", changes.false_decisions()
        if change_in_metric := self._metric_change(run, changes):
            yield "metric", change_in_metric

    def _metric_change(self, run: Pass, changes: CleanChanges) -> Change | None:
        """With no labels, the usual figures would count close calls. Only firm regions have another."""
        clean = self._clean
        if not self._basis.is_labelled:
            ious = run.evidence.task.changes.region_ious(changes.shared_targets)
            if ious is None:
                return None
            return changes.targets.change("IoU", np.zeros(len(ious)), 1 - ious)
        if not (clean.measure and run.measure):
            return None
        hashes = run.evidence.images.hashes
        mean = differences(clean.measure, run.measure, (hashes, hashes)).mean
        return Change.in_figure("metric", mean) if mean else None

    def _loss(
        self, aspect: Aspect, change: Change, risk: float, class_index: int | None = None
    ) -> Loss:
        is_count = aspect == "false"
        clean = change.before if is_count else 1 - change.before
        interval = interval_about(change.rise, change, np.inf if is_count else 1)
        tolerance = self._tolerance
        if aspect in ("accuracy", "metric"):
            tolerance *= min(clean / LOW_FIGURE, 1)
        margin = max(CLEARING_FACTOR * self._tolerance, LEAST_CLEARING_MARGIN)
        status: Status = "harmless" if interval[1] < margin else "unclear"
        if change.rise > tolerance + 1e-9:
            status = "harmful" if change.test.p < risk else "unclear"
        return Loss(
            aspect=aspect,
            clean=clean,
            changed=change.after if is_count else 1 - change.after,
            loss=change.rise,
            interval=interval,
            status=status,
            class_index=class_index,
        )

    def _suffering(self, by_class: dict[int, Change], least: float, risk: float) -> list[Loss]:
        """Lists the classes that clearly lose over `least`, the worst first. They share the risk."""
        losses = [
            self._loss("class", change, risk / len(by_class), index)
            for index, change in by_class.items()
            if change.rise > least + 1e-9
        ]
        harmed = [loss for loss in losses if loss.status == "harmful"]
        return sorted(harmed, key=lambda loss: -loss.loss)

    def _false_class(self, run: Pass) -> Absorber | None:
        if run.false_counts is None:
            return None
        before, after = (
            Counter(each.evidence.false_cases["prediction"].to_pylist())
            for each in (self._clean, run)
        )
        return _most_common(after - before)


def _size_of(loss: Loss) -> float:
    """False decisions have no upper bound, and a missed target often brings one, so they count half."""
    return loss.loss / 2 if loss.aspect == "false" else loss.loss


def _class_changes(changes: CleanChanges) -> dict[int, Change]:
    """A region can lose much of its IoU and still be found, so that is a segmenter's figure."""
    if regions := changes.regions():
        return dict(zip(changes.targets.by_class, regions, strict=True))
    return changes.classes


def _absorber(changes: CleanChanges) -> Absorber | None:
    labels, was, now = changes.shared_answers
    return _most_common(Counter(now[(was == labels) & (now != labels)].tolist()))


def _most_common(errors: Counter[int]) -> Absorber | None:
    if not errors:
        return None
    ((index, count),) = errors.most_common(1)
    return Absorber(class_index=index, errors=count, of_errors=errors.total())
