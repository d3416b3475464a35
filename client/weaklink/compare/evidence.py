"""A comparison's tables, in the form that the gate's rules read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from weaklink.compare.record import CompareRecord, RunName
from weaklink.decisions import NOTHING
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.clean_evidence import CleanEvidence, Terms
from weaklink.paired.changes import FirmChanges
from weaklink.paired.evidence import Basis, RunEvidence
from weaklink.paired.tables import Tables


@dataclass(frozen=True)
class Answers:
    """The graded answers of the reference and of a candidate, on the same images."""

    tables: Tables
    basis: Basis

    @classmethod
    def of(cls, record: CompareRecord) -> "Answers":
        summary = record.summary
        thresholds = summary.threshold, summary.candidate_threshold
        basis = Basis(
            summary.task, summary.classes, thresholds, summary.labelled, summary.class_sizes
        )
        return cls(record.tables, basis)

    @property
    def is_labelled(self) -> bool:
        return self.basis.is_labelled

    @cached_property
    def reference(self) -> "FileEvidence":
        return FileEvidence(self, "reference")

    @cached_property
    def candidate(self) -> dict[RunName, "FileEvidence"]:
        """The candidate's ways of running, with the default session first."""
        runs = self.tables.images["run"].unique().to_pylist()
        return {run: FileEvidence(self, run) for run in ("candidate", "rounded") if run in runs}

    @property
    def has_targets(self) -> bool:
        return self.reference.has_targets

    @cached_property
    def changes(self) -> dict[CleanEvidence, CleanChanges]:
        """How each of the candidate's ways of running differs from the reference."""
        return self._compared(CleanChanges)

    @cached_property
    def judged_changes(self) -> dict[CleanEvidence, CleanChanges]:
        """The changes that count against the candidate. With no labels, close calls do not."""
        return self.changes if self.is_labelled else self._compared(FirmChanges)

    def _compared(self, kind: type[CleanChanges]) -> dict[CleanEvidence, CleanChanges]:
        same_numbers = self.basis.same_numbers
        ways = enumerate(self.candidate.values())
        return {way: kind(self.reference, way, same_numbers, place) for place, way in ways}


class FileEvidence(RunEvidence):
    """What a comparison shows of one file, in one way of running it."""

    terms = Terms(
        record="comparison",
        verb="Compare on",
        baseline="reference",
        sides=("Reference", "Candidate"),
        whens=("in the reference", "in the candidate"),
    )

    def __init__(self, answers: Answers, run: RunName) -> None:
        tables = answers.tables
        own = (
            None if table is None else table.filter(pc.field("run") == run)
            for table in (tables.images, tables.decisions, tables.detections)
        )
        super().__init__(answers.basis, Tables(*own))
        self.run = run
        self._answers = answers
        if run == "rounded":
            self.opening = "With float16 rounded as on a GPU: "
            self.manner = "with each float16 tensor rounded, as on a GPU"

    @property
    def ways(self) -> list["FileEvidence"]:
        return [self] if self.run == "reference" else list(self._answers.candidate.values())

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
