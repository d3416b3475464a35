"""A comparison's tables, in the form that the gate's rules read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.compare.record import CompareRecord, RunName, Tables
from weaklink.decisions import NOTHING, TaskName
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.clean_evidence import CleanEvidence, Sample, Terms
from weaklink.gate.pairing import Pairing

# However unsure the reference is, at most this share of its decisions count as close calls.
MOST_CLOSE_CALLS = 0.25


@dataclass(frozen=True)
class Answers:
    """The graded answers of the reference and of a candidate, on the same images."""

    tables: Tables
    task: TaskName
    classes: list[str]
    thresholds: tuple[float, float]
    # If it is false, the reference's decisions are the labels.
    is_labelled: bool
    # The images stand for data with this many in each class that samples are balanced by.
    class_sizes: list[int]

    @classmethod
    def of(cls, record: CompareRecord) -> "Answers":
        summary = record.summary
        return cls(
            record.tables,
            summary.task,
            summary.classes,
            (summary.threshold, summary.candidate_threshold),
            summary.labelled,
            summary.class_sizes,
        )

    @cached_property
    def reference(self) -> "RunEvidence":
        return RunEvidence(self, "reference")

    @cached_property
    def candidate(self) -> dict[RunName, "RunEvidence"]:
        """The candidate's ways of running, with the default session first."""
        runs = self.tables.images["run"].unique().to_pylist()
        return {run: RunEvidence(self, run) for run in ("candidate", "rounded") if run in runs}

    @property
    def has_targets(self) -> bool:
        return len(self.reference.targets(self.reference.images)) > 0

    @cached_property
    def changes(self) -> dict[CleanEvidence, CleanChanges]:
        """How each of the candidate's ways of running differs from the reference."""
        return self._compared(CleanChanges)

    @cached_property
    def judged_changes(self) -> dict[CleanEvidence, CleanChanges]:
        """The changes that count against the candidate. With no labels, close calls do not."""
        return self.changes if self.is_labelled else self._compared(FirmChanges)

    def _compared(self, kind: type[CleanChanges]) -> dict[CleanEvidence, CleanChanges]:
        same_numbers = np.append(np.arange(len(self.classes)), NOTHING)
        ways = enumerate(self.candidate.values())
        return {way: kind(self.reference, way, same_numbers, place) for place, way in ways}


class RunEvidence(CleanEvidence):
    """What a comparison shows of one file, in one way of running it."""

    terms = Terms(
        record="comparison",
        verb="Compare on",
        baseline="reference",
        sides=("Reference", "Candidate"),
        whens=("in the reference", "in the candidate"),
    )
    as_shipped = True

    def __init__(self, answers: Answers, run: RunName) -> None:
        super().__init__(answers.task, answers.classes, answers.thresholds, answers.is_labelled)
        self.run = run
        self._answers = answers
        if run == "rounded":
            self.opening = "With float16 rounded as on a GPU: "
            self.manner = "with each float16 tensor rounded, as on a GPU"

    @property
    def ways(self) -> list["RunEvidence"]:
        return [self] if self.run == "reference" else list(self._answers.candidate.values())

    def _rows(self, table: pa.Table) -> pa.Table:
        return table.filter(pc.field("run") == self.run)

    @cached_property
    def images(self) -> Sample:
        table = self._rows(self._answers.tables.images)
        labels = table["label"].to_numpy() if self.is_stratified else np.zeros(len(table), int)
        return Sample(table, labels, np.append(self._answers.class_sizes, 0))

    @cached_property
    def _decisions(self) -> pa.Table:
        assert self._answers.tables.decisions is not None
        return self._rows(self._answers.tables.decisions)

    @cached_property
    def _detections(self) -> pa.Table | None:
        detections = self._answers.tables.detections
        return None if detections is None else self._rows(detections)

    @property
    def share_right(self) -> float:
        """The task's accuracy or, with no labels, the agreement with the reference."""
        return 1 - self.wrong_share(self.images).estimate

    @property
    def not_finite(self) -> int:
        """Counts the images on which an output is NaN or infinite."""
        return int(np.sum(~self.images.column("is_finite")))

    @property
    def changed(self) -> int:
        """Counts the images on which any decision differs from the reference's."""
        return int(np.count_nonzero(self.images.column("difference")))

    @property
    def collapsed_to(self) -> list[int] | None:
        """Lists the one class or none that is left, if the reference decides on more."""
        decided = self.decided_classes
        has_fewer = len(decided) < min(len(self._answers.reference.decided_classes), 2)
        return decided if has_fewer and self.not_finite < len(self.images) else None

    @property
    def decided_classes(self) -> list[int]:
        """Lists the classes that the file decides on, in any image."""
        cases = self._decisions if self.task.has_decision_table else self.images.table
        return sorted(set(cases["prediction"].to_pylist()) - {NOTHING})


class FirmChanges(CleanChanges):
    """Compares a candidate with the reference's firm decisions, and leaves out the close calls.

    Any conversion turns some decisions that the reference barely made. Those were as likely wrong
    as right, so with no labels they say nothing of which file is better.
    """

    @cached_property
    def _least_firmness(self) -> float:
        firmness = self._task.changes.firmness(self._old_targets.table)
        narrowest = float(np.quantile(firmness, MOST_CLOSE_CALLS)) if len(firmness) else 0
        return min(self._task.changes.close_call, narrowest)

    def _is_firm(self, cases: pa.Table) -> Array:
        return np.asarray(self._task.changes.firmness(cases) >= self._least_firmness)

    def _paired_targets(self) -> Pairing:
        targets = super()._paired_targets()
        firm = np.flatnonzero(self._is_firm(self._old_targets.table)[targets.in_both.old])
        return targets.part(firm, firm)

    def _false_cases(self, model: CleanEvidence) -> pa.Table:
        return model.false_cases.filter(self._is_firm(model.false_cases))
