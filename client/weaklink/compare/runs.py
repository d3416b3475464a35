"""Run the reference and a candidate on the same images, each once, and grade what they decide."""

import contextlib
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.clean_run import GradedRun
from weaklink.audit.clean_tables import outcome_columns
from weaklink.compare.evidence import Answers
from weaklink.compare.record import RunName, Tables
from weaklink.decisions import Decisions
from weaklink.model import Model
from weaklink.progress import Deadline
from weaklink.remote.model_files import ModelFiles
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.cases import Graded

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


class _ByReference(Prepared):
    """The data with the reference's decisions as its labels."""

    def grade(self, row: int, found: Decisions, targets: Decisions) -> Graded:
        """Counts an object as kept only if it still reaches the threshold.

        A sweep lets it hold at a lower score, which would hide a file whose scores have all sunk.
        """
        return self.grader.grade(self.in_image(row, found), targets)


class Run:
    """One file in one way of running it, graded by the labels and by the reference's decisions."""

    def __init__(self, data: Prepared) -> None:
        self._data = data
        self.by_reference = GradedRun(
            _ByReference(data.reader, data.scan, data.preprocessing, data.names, data.grader)
        )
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
        data = self.data
        is_labelled = data.is_labelled and by_labels
        strata = data.strata if is_labelled else np.zeros_like(data.strata)
        info = self.subject.model.info
        sizes = np.bincount(strata if rows is None else strata[rows], minlength=info.classes)
        return Answers(
            self._tables(self.rows if rows is None else np.sort(rows), by_labels),
            self.subject.task.name,
            self.subject.names,
            (info.threshold, info.candidate_threshold),
            is_labelled,
            sizes.tolist(),
        )

    def _tables(self, rows: Array, by_labels: bool) -> Tables:
        task = self.subject.task
        images = []
        decisions = []
        detections = []
        for name, run in {"reference": self.reference, **self.candidate}.items():
            grading = run.by_labels if by_labels else run.by_reference
            table = self._image_table(rows, run, grading)
            images.append(_of_run(table, name))
            if task.has_decision_table:
                cases = stored_decisions.decision_table(
                    table, grading.graded(rows), task.name, True
                )
                decisions.append(_of_run(cases, name))
            if task.decides_boxes:
                objects = stored_decisions.detection_table(table, grading.graded(rows), True)
                detections.append(_of_run(objects, name))
        return Tables(
            pa.concat_tables(images),
            pa.concat_tables(decisions) if decisions else None,
            pa.concat_tables(detections) if detections else None,
        )

    def _image_table(self, rows: Array, run: Run, grading: GradedRun) -> pa.Table:
        splits = np.full(len(self.data.dataset), "compared")
        columns = outcome_columns(self.data, grading.outcomes[rows], splits)
        names = ("image", *self.subject.task.image_columns)
        table = {name: columns[name] for name in names if name in columns}
        return pa.table(
            table | {"is_finite": run.is_finite[rows], "difference": run.differences[rows]}
        )


def _of_run(table: pa.Table, run: str) -> pa.Table:
    return table.append_column("run", pa.repeat(pa.scalar(run), len(table)))
