"""Predict every image with the untouched model, which costs little beside the sweep."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion.per_class import clean_summary, per_class
from weaklink.audit.outcomes import CLASS_FIELDS, OUTCOME, outcomes
from weaklink.audit.schema import Clean, PerClass
from weaklink.audit.setup import Setup
from weaklink.progress import Reporter

UNKNOWN = -1


@dataclass(frozen=True)
class CleanTables:
    """What the record keeps of the clean predictions."""

    # A row for each image that was swept or scored, and for each other one that was predicted.
    images: pa.Table
    rest: pa.Table
    # None for a classifier, whose one decision is in its image's row.
    decisions: pa.Table | None
    summary: Clean
    per_class: list[PerClass]
    # Only a labelled detector has them.
    detections: pa.Table | None = None


class CleanPredictions(ABC):
    def __init__(self, setup: Setup, reporter: Reporter) -> None:
        self._setup = setup
        self._reporter = reporter
        self._outcomes = np.zeros(len(setup.data.dataset), OUTCOME)
        self._known = np.zeros(len(setup.data.dataset), bool)

    @abstractmethod
    def _predicted(self, rows: Array) -> Generator[Array, None, None]:
        """OUTCOMEs, a batch at a time."""

    @abstractmethod
    def add(self, found: Array) -> None:
        """`found` holds the OUTCOMEs of images that were swept or ranked."""

    @abstractmethod
    def tables(self, swept: Array, scored: Array) -> CleanTables: ...

    def predict(self, rows: Array, deadline: float | None = None) -> None:
        """In the order given. With a deadline on the monotonic clock, at least one batch is done."""
        rows = rows[~self._known[rows]]
        batches = self._predicted(rows)
        with self._reporter.task("Predicting", len(rows)) as advance, contextlib.closing(batches):
            for found in batches:
                self._keep(found)
                advance(len(found))
                if deadline is not None and time.monotonic() > deadline:
                    break

    def _keep(self, found: Array) -> None:
        self._outcomes[found["row"]] = found
        self._known[found["row"]] = True

    @property
    def known(self) -> Array:
        """The OUTCOMEs of all the images that have been predicted."""
        return np.asarray(self._outcomes[self._known])

    def of(self, rows: Array) -> Array:
        self.predict(rows)
        return np.asarray(self._outcomes[rows])

    def _splits(self, swept: Array, scored: Array) -> Array:
        splits = np.full(len(self._known), "unswept", object)
        splits[self._setup.is_held_out] = "unscored"
        splits[scored] = "held_out"
        splits[swept] = "swept"
        return splits

    def _used_and_rest(self, splits: Array) -> tuple[list[int], list[int]]:
        used = np.isin(splits, ("swept", "held_out"))
        return np.flatnonzero(used).tolist(), np.flatnonzero(self._known & ~used).tolist()

    def _table(self, rows: list[int], splits: Array, columns: dict[str, object]) -> pa.Table:
        data = self._setup.data
        return pa.table(
            {
                "image": pa.array([data.dataset.ids[row] for row in rows], pa.string()),
                **columns,
                "split": pa.array(splits[rows], pa.string()),
                "hash": pa.array([data.hashes[row] for row in rows], pa.string()),
            }
        )


class CleanClasses(CleanPredictions):
    """A classifier's."""

    def __init__(self, setup: Setup, reporter: Reporter) -> None:
        super().__init__(setup, reporter)
        self._shipped = np.full(len(setup.data.dataset), UNKNOWN, np.int32)

    def _predicted(self, rows: Array) -> Generator[Array, None, None]:
        model = self._setup.model
        data = self._setup.data
        with contextlib.closing(
            remote.predict(model, data.inputs.subset(rows.tolist()))
        ) as batches:
            for scores in batches:
                self._predict_as_shipped(rows[: len(scores)])
                yield outcomes(rows[: len(scores)], scores, data.labels, model.info.probabilities)
                rows = rows[len(scores) :]

    def add(self, found: Array) -> None:
        self._keep(found)
        self._predict_as_shipped(found["row"])

    def _predict_as_shipped(self, rows: Array) -> None:
        model = self._setup.model
        rows = rows[self._shipped[rows] == UNKNOWN]
        if model.info.low_precision and len(rows):
            inputs = self._setup.data.inputs.subset(rows.tolist())
            batches = remote.predict(model, inputs, as_shipped=True)
            self._shipped[rows] = np.concatenate([scores.argmax(axis=1) for scores in batches])

    def tables(self, swept: Array, scored: Array) -> CleanTables:
        setup = self._setup
        splits = self._splits(swept, scored)

        def table(rows: list[int]) -> pa.Table:
            made = self._table(
                rows, splits, {name: self._outcomes[name][rows] for name, _ in CLASS_FIELDS}
            )
            if not setup.model.info.low_precision:
                return made
            return made.append_column("shipped", pa.array(self._shipped[rows]))

        images, rest = map(table, self._used_and_rest(splits))
        predicted = pa.concat_tables([images, rest])
        if setup.data.is_labelled:
            sizes = setup.class_sizes()
            classes = per_class(predicted, sizes, setup.sweepable_sizes)
            return CleanTables(images, rest, None, clean_summary(predicted, sizes), classes)
        labels = self._outcomes["label"]
        sizes = np.bincount(labels[self._known], minlength=setup.model.classes)
        sweepable = np.bincount(labels[self._known & ~setup.is_held_out], minlength=len(sizes))
        classes = [
            x.model_copy(update={"recall": None}) for x in per_class(predicted, sizes, sweepable)
        ]
        return CleanTables(images, rest, None, clean_summary(predicted, sizes), classes)
