"""Sum up a candidate's runs: the task's measures, each with a paired interval, and each class."""

from collections.abc import Iterator

from weaklink.arrays import Array
from weaklink.audit.confusion.weights import credits_of
from weaklink.compare.evidence import Answers, RunEvidence
from weaklink.compare.judging import judged
from weaklink.compare.record import ClassChange, FileFigures, MeasureChange, RunFigures, RunName
from weaklink.compare.runs import SideBySide
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.findings import Verdict
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.remote import ShippedFile
from weaklink.schema import Interval
from weaklink.statistics import Z_95


class Figures:
    """Works out the figures of a pair of files, on all the compared images or on some rows alone."""

    def __init__(self, pair: SideBySide, rows: Array | None = None) -> None:
        self._pair = pair
        self.answers = pair.answers(rows)
        # These are graded by the reference's decisions, whether or not there are labels.
        self.agreement = (
            pair.answers(rows, by_labels=False) if pair.data.is_labelled else self.answers
        )

    def verdict(self, rules: Rules) -> Verdict:
        return judged(self.answers, rules)

    def reference(self, name: str) -> FileFigures:
        accuracy = self._accuracy(self.answers.reference)
        return _of_file(
            name, self._pair.files.reference, RunFigures(accuracy=accuracy, agreement=1)
        )

    def candidate(self, name: str) -> FileFigures:
        rounded = self.run("rounded") if "rounded" in self.answers.candidate else None
        return _of_file(name, self._pair.files.candidate, self.run("candidate"), rounded)

    def run(self, name: RunName) -> RunFigures:
        way = self.answers.candidate[name]
        return RunFigures(
            accuracy=self._accuracy(way),
            agreement=self.agreement.candidate[name].share_right,
            measures=list(_measures(self.answers, way)),
            changed=way.changed,
            not_finite=way.not_finite,
            collapsed_to=way.collapsed_to,
        )

    def per_class(self, name: RunName) -> list[ClassChange]:
        changes = self.answers.changes[self.answers.candidate[name]]
        return [
            ClassChange(
                class_index=index,
                targets=change.images,
                reference=1 - change.before,
                candidate=1 - change.after,
                interval=_interval(-change.rise, change),
            )
            for index, change in changes.classes.items()
        ]

    def _accuracy(self, way: RunEvidence) -> float | None:
        return way.share_right if self.answers.is_labelled else None


def _of_file(
    name: str, file: ShippedFile, figures: RunFigures, rounded: RunFigures | None = None
) -> FileFigures:
    return FileFigures(
        name=name,
        form=file.form,
        bytes=file.bytes,
        milliseconds=file.milliseconds,
        rounded=rounded,
        **dict(figures),
    )


def _measures(answers: Answers, way: RunEvidence) -> Iterator[MeasureChange]:
    changes = answers.changes[way]
    before = answers.reference.share_right
    after = way.share_right
    interval = _interval(after - before, _accuracy_change(answers.reference, way, changes))
    yield MeasureChange(name=way.words.measure, reference=before, value=after, interval=interval)
    if not way.task.has_decision_table:
        return
    for change in filter(None, (changes.usual_metric(), changes.metrics.mean)):
        yield MeasureChange(
            name=change.name,
            reference=1 - change.before,
            value=1 - change.after,
            interval=_interval(-change.rise, change),
        )


def _accuracy_change(reference: RunEvidence, way: RunEvidence, changes: CleanChanges) -> Change:
    """A task's accuracy is the share of its targets that are found, unless it names that apart."""
    if not way.task.changes.found_share_name:
        return changes.errors
    images = changes.images
    was = 1 - credits_of(reference.images.table)[images.old]
    return images.change("errors", was, 1 - credits_of(way.images.table)[images.new])


def _interval(gain: float, change: Change) -> Interval:
    # A figure that no image left out moves has no spread, and yet the next image could differ.
    error = change.standard_error if change.standard_error > 1e-9 else 1 / (change.images + 2)
    half = Z_95 * error
    return max(gain - half, -1), min(gain + half, 1)
