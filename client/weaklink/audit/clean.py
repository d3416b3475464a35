"""Predict every image with the untouched model, which costs little beside the sweep."""

import contextlib
import time

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.outcomes import OUTCOME, outcomes
from weaklink.audit.setup import Setup
from weaklink.progress import Reporter

UNKNOWN = -1


class CleanPredictions:
    def __init__(self, setup: Setup, reporter: Reporter) -> None:
        self._setup = setup
        self._reporter = reporter
        self._outcomes = np.zeros(len(setup.data.dataset), OUTCOME)
        self._known = np.zeros(len(setup.data.dataset), bool)
        self._shipped = np.full(len(setup.data.dataset), UNKNOWN, np.int32)

    def predict(self, rows: Array, deadline: float | None = None) -> None:
        """In the order given. With a deadline on the monotonic clock, at least one batch is done."""
        model = self._setup.model
        data = self._setup.data
        rows = rows[~self._known[rows]]
        batches = remote.predict(model, data.inputs.subset(rows.tolist()))
        with self._reporter.task("Predicting", len(rows)) as advance, contextlib.closing(batches):
            for scores in batches:
                done = rows[: len(scores)]
                rows = rows[len(scores) :]
                self.add(outcomes(done, scores, data.labels, model.info.probabilities))
                advance(len(done))
                if deadline is not None and time.monotonic() > deadline:
                    break

    def add(self, found: Array) -> None:
        """`found` holds OUTCOMEs. A model of low precision is also run as it ships."""
        model = self._setup.model
        rows = found["row"]
        self._outcomes[rows] = found
        self._known[rows] = True
        rows = rows[self._shipped[rows] == UNKNOWN]
        if model.info.low_precision and len(rows):
            batches = remote.predict(
                model, self._setup.data.inputs.subset(rows.tolist()), as_shipped=True
            )
            self._shipped[rows] = np.concatenate([scores.argmax(axis=1) for scores in batches])

    def of(self, rows: Array) -> Array:
        self.predict(rows)
        return np.asarray(self._outcomes[rows])

    def tables(self, swept: Array, scored: Array) -> tuple[pa.Table, pa.Table]:
        """A row for each image that was swept or scored, and a row for each other one predicted."""
        splits = np.full(len(self._known), "unswept", object)
        splits[self._setup.is_held_out] = "unscored"
        splits[scored] = "held_out"
        splits[swept] = "swept"
        used = np.isin(splits, ("swept", "held_out"))
        return self._table(used, splits), self._table(self._known & ~used, splits)

    def _table(self, chosen: Array, splits: Array) -> pa.Table:
        data = self._setup.data
        rows = np.flatnonzero(chosen).tolist()
        columns = {
            "image": pa.array([data.dataset.ids[row] for row in rows], pa.string()),
            "label": data.labels[rows].astype(np.int32),
            **{name: self._outcomes[name][rows] for name in OUTCOME.names or () if name != "row"},
            "split": pa.array(splits[rows], pa.string()),
            "hash": pa.array([data.hashes[row] for row in rows], pa.string()),
        }
        if self._setup.model.info.low_precision:
            columns["shipped"] = self._shipped[rows]
        return pa.table(columns)
