"""Sum up a candidate's runs: the task's measures, each with a paired interval, and each class."""

from collections.abc import Iterator

from weaklink.arrays import Array
from weaklink.compare.evidence import Answers, FileEvidence
from weaklink.compare.judging import judged
from weaklink.compare.record import ClassChange, FileFigures, MeasureChange, RunFigures, RunName
from weaklink.compare.runs import SideBySide
from weaklink.gate.findings import Verdict
from weaklink.gate.rules import Rules
from weaklink.paired.changes import accuracy_change, interval_about
from weaklink.remote import ShippedFile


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
                interval=interval_about(-change.rise, change),
            )
            for index, change in changes.classes.items()
        ]

    def _accuracy(self, way: FileEvidence) -> float | None:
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


def _measures(answers: Answers, way: FileEvidence) -> Iterator[MeasureChange]:
    changes = answers.changes[way]
    before = answers.reference.share_right
    after = way.share_right
    interval = interval_about(after - before, accuracy_change(answers.reference, way, changes))
    yield MeasureChange(name=way.words.measure, reference=before, value=after, interval=interval)
    if not way.task.has_decision_table:
        return
    for change in filter(None, (changes.usual_metric(), changes.metrics.mean)):
        yield MeasureChange(
            name=change.name,
            reference=1 - change.before,
            value=1 - change.after,
            interval=interval_about(-change.rise, change),
        )
