"""Run the reference and a candidate on the same images, each once, and grade what they decide."""

import contextlib
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean_run import GradedRun
from weaklink.compare.evidence import Answers
from weaklink.compare.record import RunName
from weaklink.decisions import Decisions
from weaklink.model import Model
from weaklink.paired.evidence import basis_of
from weaklink.paired.tables import ByReference, Tables, of_run, tables_of
from weaklink.progress import Deadline
from weaklink.remote.model_files import ModelFiles
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject

# Both files' decisions are kept for this many images, on which they differ most.
KEPT_IMAGES = 12


@dataclass(frozen=True, order=True)
class Disagreement:
    """An image on which a candidate decides otherwise than the reference."""

    # It runs from 0, for the same decisions, to 1.
    size: float
    row: int
    reference: Decisions = field(compare=False)
    candidate: Decisions = field(compare=False)


class Run:
    """One file in one way of running it, graded by the labels and by the reference's decisions."""

    def __init__(self, data: Prepared) -> None:
        self._data = data
        self.by_reference = GradedRun(ByReference.of(data))
        self.by_labels = GradedRun(data) if data.is_labelled else self.by_reference
        # These two have a place for every row of the data. The second holds `Disagreement.size`.
        self.is_finite = np.ones(len(data.dataset), bool)
        self.differences = np.zeros(len(data.dataset))
        # The largest comes first.
        self.disagreements: list[Disagreement] = []

    def grade(self, rows: Array, decisions: list[Decisions], reference: list[Decisions]) -> None:
        self.is_finite[rows] = [image.is_finite for image in decisions]
        self.by_reference.grade(rows, decisions, reference)
        if self._data.is_labelled:
            self.by_labels.grade(rows, decisions, reference)

    def note_disagreements(
        self, rows: Array, decisions: list[Decisions], reference: list[Decisions], sizes: Array
    ) -> None:
        self.differences[rows] = sizes
        images = map(Disagreement, sizes.tolist(), rows.tolist(), reference, decisions)
        changed = [image for image in images if image.size > 0]
        self.disagreements = heapq.nlargest(KEPT_IMAGES, [*self.disagreements, *changed])


class SideBySide:
    """The reference and one candidate, on as many of the images as they have been given.

    It raises InputError if the two files do not do the same job.
    """

    def __init__(self, subject: Subject, data: Prepared, candidate: ModelFiles) -> None:
        self.subject = subject
        self.data = data
        self._files = candidate
        self.files = remote.describe_candidate(self.model_for("candidate"), data.inputs)
        self.reference = Run(data)
        self.candidate: dict[RunName, Run] = {"candidate": Run(data)}
        if self.files.candidate.has_float16:
            self.candidate["rounded"] = Run(data)

    def model_for(self, run: RunName) -> Model:
        """Gives the reference with the candidate to run in its place, in one way."""
        candidate = remote.Candidate(self._files, rounds_float16=run == "rounded")
        return replace(self.subject.model, candidate=candidate)

    @property
    def rows(self) -> Array:
        """The rows of the images that have been compared, in the order of the data."""
        return np.flatnonzero(self.reference.by_labels.is_known)

    def compare(self, rows: Array, deadline: Deadline, advance: Callable[[int], None]) -> None:
        """Runs the images in the order given. One batch is done even after the deadline."""
        rows = rows[~self.reference.by_labels.is_known[rows]]
        model = self.model_for("rounded" if "rounded" in self.candidate else "candidate")
        inputs = self.data.inputs.subset(rows.tolist())
        with contextlib.closing(
            remote.decide_both(model, inputs, self.data.is_labelled)
        ) as batches:
            for batch in batches:
                done, rows = np.split(rows, [len(batch.reference)])
                self.reference.grade(done, batch.reference, batch.reference)
                for name, run in self.candidate.items():
                    decisions = batch.rounded if name == "rounded" else batch.candidate
                    self._grade(run, done, decisions, batch.reference)
                advance(len(done))
                if deadline.is_past:
                    break

    def _grade(
        self, run: Run, rows: Array, decisions: list[Decisions], reference: list[Decisions]
    ) -> None:
        run.grade(rows, decisions, reference)
        task = self.subject.task
        sizes = 1 - run.by_reference.outcomes["credit"][rows]
        if task.has_decision_table:
            graded = run.by_reference.graded(rows)
            sizes = np.array([task.changes.difference(image.cases) for image in graded])
        sizes[~run.is_finite[rows]] = 1
        run.note_disagreements(rows, decisions, reference, sizes)

    def answers(self, rows: Array | None = None, by_labels: bool = True) -> Answers:
        """Gives the answers on all the compared images, which stand for the data, or on some alone.

        They are graded by the reference's decisions if there are no labels, or unless `by_labels`.
        """
        tables = self._tables(self.rows if rows is None else np.sort(rows), by_labels)
        return Answers(tables, basis_of(self.subject, self.data, rows, by_labels))

    def _tables(self, rows: Array, by_labels: bool) -> Tables:
        images = []
        decisions = []
        detections = []
        for name, run in {"reference": self.reference, **self.candidate}.items():
            grading = run.by_labels if by_labels else run.by_reference
            tables = tables_of(self.subject.task, self.data, grading, rows)
            table = tables.images.append_column("is_finite", pa.array(run.is_finite[rows]))
            table = table.append_column("difference", pa.array(run.differences[rows]))
            images.append(of_run(table, name))
            if tables.decisions is not None:
                decisions.append(of_run(tables.decisions, name))
            if tables.detections is not None:
                detections.append(of_run(tables.detections, name))
        return Tables(
            pa.concat_tables(images),
            pa.concat_tables(decisions) if decisions else None,
            pa.concat_tables(detections) if detections else None,
        )
