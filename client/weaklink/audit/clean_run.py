"""Run a model on the data and grade its decisions. It needs no sweep, and no audit."""

import contextlib
import itertools
import time
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.conditions.looks import ImageLooks
from weaklink.decisions import Decisions
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared
from weaklink.tasks import task_of
from weaklink.tasks.cases import OUTCOME, Graded

# Images that are decided already may still have to run as shipped, and a deadline must not wait long.
DECIDED_BATCH = 32


class GradedRun:
    """The grading of one way to run a model, on as many of the images as it has been given."""

    def __init__(self, data: Prepared) -> None:
        self._data = data
        # These two have a place for every row of the data.
        self.outcomes = np.zeros(len(data.dataset), OUTCOME)
        self.is_known = np.zeros(len(data.dataset), bool)
        # This is by row too. It stays empty if the OUTCOMEs hold all of the grading.
        self._graded: dict[int, Graded] = {}
        # With no labels, a record keeps each row's decisions, for a later audit to be compared with.
        self.stored: dict[int, dict[str, Any]] = {}

    def grade(self, rows: Array, decisions: list[Decisions], clean: list[Decisions]) -> None:
        """Grades some images. If the data has no labels, the `clean` decisions stand in for them."""
        outcomes, graded = self._data.grader.grade_images(self._data, rows, decisions, clean)
        self.keep(outcomes)
        self._graded |= graded

    def keep(self, outcomes: Array) -> None:
        self.outcomes[outcomes["row"]] = outcomes
        self.is_known[outcomes["row"]] = True

    @property
    def known(self) -> Array:
        """The OUTCOMEs of all the images that have been graded, by row."""
        return np.asarray(self.outcomes[self.is_known])

    def graded(self, rows: Array) -> list[Graded]:
        """Returns what `Grader.measure` takes. Only a grader that has a measure keeps it."""
        return [self._graded[row] for row in rows.tolist()]

    def cases(self) -> tuple[Array, Array]:
        """Returns the row of every CASE, and the CASEs."""
        return self._data.grader.all_cases(self.known, self._graded)


class CleanRun:
    """The untouched model on the data. Each image is run at most once, when it is first needed."""

    def __init__(
        self, model: Model, data: Prepared, reporter: Reporter, with_maps: bool = False
    ) -> None:
        """`with_maps` keeps a small copy of each map of a segmenter that has no masks."""
        self.task = task_of(model.info)
        self.data = data
        self._model = model
        self._reporter = reporter
        self._with_maps = with_maps
        self.audited = GradedRun(data)
        # The searches for shortcuts and for slices share these measures of the images.
        self.looks = ImageLooks(data)
        # A model of low precision also runs as it ships, in a default ONNX Runtime session.
        self.shipped = GradedRun(data) if model.info.low_precision else None
        # The two runs differ in this many decisions.
        self.shipped_differences = 0

    @property
    def known(self) -> Array:
        """The OUTCOMEs of all the images that have been predicted, by row."""
        return self.audited.known

    def of(self, rows: Array) -> Array:
        """Returns the OUTCOMEs of these images, and predicts any that it lacks."""
        self.predict(rows)
        return np.asarray(self.audited.outcomes[rows])

    def predict(self, rows: Array, deadline: float | None = None) -> None:
        """Predicts images in the order given. One batch is done even after the monotonic `deadline`."""
        rows = rows[~self.audited.is_known[rows]]
        batches = self._decide(rows)
        with self._reporter.task("Predicting", len(rows)) as advance, contextlib.closing(batches):
            for done, clean in batches:
                self._grade(self.audited, done, clean, clean)
                self._predict_as_shipped(done, clean)
                advance(len(done))
                if deadline is not None and time.monotonic() > deadline:
                    break

    def _decide(self, rows: Array) -> Generator[tuple[Array, list[Decisions]], None, None]:
        """Yields batches of rows with their decisions. Those that checking the labels left come first."""
        decided = self.data.decided_by(self._model)
        is_decided = np.isin(rows, list(decided))
        for start in range(0, int(is_decided.sum()), DECIDED_BATCH):
            done = rows[is_decided][start : start + DECIDED_BATCH]
            yield done, [decided[row] for row in done.tolist()]
        rows = rows[~is_decided]
        inputs = self.data.inputs.subset(rows.tolist())
        batches = self.task.decide(self._model, inputs, with_weak=self.data.is_labelled)
        with contextlib.closing(batches):
            for clean in batches:
                done, rows = np.split(rows, [len(clean)])
                yield done, clean

    def add(self, outcomes: Array) -> None:
        """Takes over the OUTCOMEs that a sweep gave. If they say too little, the images are run."""
        new = outcomes[~self.audited.is_known[outcomes["row"]]]
        clean = self.data.grader.decisions_in(new)
        if clean is None:
            self.predict(new["row"])
        else:
            self.audited.keep(outcomes)
            self._predict_as_shipped(new["row"], clean)

    def _predict_as_shipped(self, rows: Array, clean: list[Decisions]) -> None:
        if not (self.shipped and clean):
            return
        shipped = decisions_on(self._model, self.data, rows, as_shipped=True)
        self._grade(self.shipped, rows, shipped, clean)
        self.shipped_differences += self.data.grader.count_changes(shipped, clean)

    def _grade(
        self, run: GradedRun, rows: Array, decisions: list[Decisions], clean: list[Decisions]
    ) -> None:
        run.grade(rows, decisions, clean)
        if self.task.has_decision_table and not self.data.is_labelled:
            for row, decided in zip(rows.tolist(), decisions, strict=True):
                in_image = self.data.in_image(row, decided)
                run.stored[row] = stored_decisions.to_row(in_image, self._with_maps)


def decisions_on(
    model: Model, data: Prepared, rows: Array, off: Sequence[Channel] = (), as_shipped: bool = False
) -> list[Decisions]:
    """Runs the model on some images, and returns all of its decisions that grading needs."""
    inputs = data.inputs.subset(rows.tolist())
    batches = task_of(model.info).decide(model, inputs, off, as_shipped, data.is_labelled)
    return list(itertools.chain.from_iterable(batches))
