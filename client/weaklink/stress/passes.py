"""Run the model over a test's images, unchanged or under a condition, and grade what it decides."""

import contextlib
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean_run import GradedRun
from weaklink.conditions.changed import ChangedImages
from weaklink.decisions import Decisions
from weaklink.errors import NotFiniteError
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.paired.evidence import RunEvidence, basis_of
from weaklink.paired.tables import ByReference, tables_of
from weaklink.stress.goodness import false_counts, goodness
from weaklink.stress.record import HarmedImage
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.cases import is_false, is_found
from weaklink.tasks.estimates import NOTICEABLE
from weaklink.tasks.measures import Measure


@dataclass(frozen=True)
class Pass:
    """The graded answers of one run over the rows of a test."""

    rows: Array
    grading: GradedRun
    evidence: RunEvidence
    # The model gave NaN or infinity on this many images.
    not_finite: int

    @cached_property
    def measure(self) -> Measure | None:
        """The task's usual figure, such as mAP, in the form that can be worked out on any subset."""
        grader = self.evidence.grader
        return grader.usual_measure(self.grading.graded(self.rows)) if grader.metric_name else None

    @cached_property
    def false_counts(self) -> Array | None:
        return false_counts(self.evidence.task, self.grading, self.rows)

    @cached_property
    def table(self) -> pa.Table:
        """The run's rows of images.parquet."""
        images = self.evidence.tables.images
        outcomes = self.grading.outcomes[self.rows]
        names = ("image", "hash", "label", "prediction")
        columns = {name: images[name] for name in names if name in images.column_names}
        columns |= {name: outcomes[name] for name in ("weight", "credit")}
        if self.false_counts is not None:
            columns["false"] = self.false_counts
        return pa.table(columns)

    def rows_worse_than(self, clean: "Pass", telling_class: int | None) -> Array:
        """Lists the rows of the data that this run does worse on, those that lose most first.

        Among equals, the images of one class come first. Hashes shuffle the rest.
        """
        losses = clean._goodness - self._goodness
        is_other = clean.evidence.images.labels != telling_class
        order = np.lexsort((clean.evidence.images.hashes, is_other, -losses))
        return np.asarray(self.rows[order[losses[order] > NOTICEABLE]])

    def harm_to(self, row: int, clean: "Pass") -> HarmedImage:
        """Says how this run's answer about one row of the data differs from the clean run's."""
        place = int(np.searchsorted(self.rows, row))
        before, after = (run.table.slice(place, 1).to_pylist()[0] for run in (clean, self))
        if "prediction" in after:
            answers = before["prediction"], after["prediction"]
            return HarmedImage(image=after["image"], answers=answers)
        was, now = (run.grading.graded(np.array([row]))[0].cases for run in (clean, self))
        lost = was[is_found(was) & ~np.isin(was["target"], now["target"][is_found(now)])]
        false_before, false_after = (
            Counter(cases["prediction"][is_false(cases)].tolist()) for cases in (was, now)
        )
        added = list((false_after - false_before).elements())
        return HarmedImage(image=after["image"], lost=lost["label"].tolist(), added=added)

    @cached_property
    def _goodness(self) -> Array:
        return goodness(self.evidence.task, self.grading, self.rows)


class Passes:
    """It runs the model on the same rows again and again. The clean pass must come first."""

    def __init__(self, subject: Subject, data: Prepared, rows: Array) -> None:
        self._task = subject.task
        self.data = data
        self.rows = rows
        self._graded_by = data if data.is_labelled else ByReference.of(data)
        self.basis = basis_of(subject, data)
        self._model = subject.model
        self._clean: dict[int, _Packed] = {}

    def clean(self, advance: Callable[[int], None]) -> Pass:
        grading = GradedRun(self._graded_by)
        for rows, decisions in self._batches(self._model, self.data.inputs, self.rows):
            self._clean |= zip(rows.tolist(), map(_Packed, decisions), strict=True)
            grading.grade(rows, decisions, decisions)
            advance(len(rows))
        return self.on(self.rows, grading)

    def under(
        self,
        changed: ChangedImages,
        rows: Array,
        advance: Callable[[int], None],
        begun: Pass | None = None,
    ) -> Pass:
        """Runs these rows under a condition, but for those that the pass `begun` has run."""
        grading = begun.grading if begun else GradedRun(self._graded_by)
        not_finite = begun.not_finite if begun else 0
        for done, decisions in self.decide(changed.inputs, rows[~grading.is_known[rows]]):
            clean = [self._clean[row].decisions for row in done.tolist()]
            in_place = list(map(changed.in_clean_frame, done.tolist(), decisions, clean))
            grading.grade(done, in_place, clean)
            not_finite += sum(not image.is_finite for image in decisions)
            advance(len(done))
        return self.on(rows, grading, not_finite)

    def on(self, rows: Array, grading: GradedRun, not_finite: int = 0) -> Pass:
        """Makes a pass of rows that have been graded."""
        tables = tables_of(self._task, self.data, grading, rows, with_detections=False)
        return Pass(rows, grading, RunEvidence(self.basis, tables), not_finite)

    def decide(self, inputs: Inputs, rows: Array) -> Iterator[tuple[Array, list[Decisions]]]:
        """Yields batches of rows with their decisions. An output that overflows decides nothing."""
        try:
            for batch in self._batches(self._model, inputs, rows):
                rows = rows[len(batch[0]) :]
                yield batch
        except NotFiniteError:
            # The service lets only a candidate give such outputs, so the file runs as its own.
            tolerant = replace(self._model, candidate=remote.Candidate(self._model.files))
            yield from self._batches(tolerant, inputs, rows)

    def _batches(
        self, model: Model, inputs: Inputs, rows: Array
    ) -> Iterator[tuple[Array, list[Decisions]]]:
        # A default session is also the quickest on a CPU, since it has no masks between its nodes.
        as_shipped = bool(model.info.low_precision) or model.info.device == "cpu"
        batches = self._task.decide(
            model, inputs.subset(rows.tolist()), (), as_shipped, self.data.is_labelled
        )
        with contextlib.closing(batches):
            for decisions in batches:
                done, rows = np.split(rows, [len(decisions)])
                yield done, decisions


class _Packed:
    """One image's clean decisions, kept small: a map is compressed, and scores that nothing reads go."""

    def __init__(self, decisions: Decisions) -> None:
        pixels = decisions.pixels
        self._map = zlib.compress(pixels.tobytes(), 1) if pixels.size else None
        self._shape = pixels.shape
        self._rest = replace(
            decisions,
            scores=decisions.scores[: len(decisions.boxes)].copy(),
            pixels=np.empty((0, 0), pixels.dtype),
        )

    @property
    def decisions(self) -> Decisions:
        if self._map is None:
            return self._rest
        pixels = np.frombuffer(zlib.decompress(self._map), self._rest.pixels.dtype)
        return replace(self._rest, pixels=pixels.reshape(self._shape))
