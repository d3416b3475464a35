"""Grade a run by the labels or by another run's decisions, and put that in an audit's tables."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.clean_run import GradedRun
from weaklink.audit.clean_tables import outcome_columns
from weaklink.decisions import Decisions
from weaklink.subject.prepared import Prepared
from weaklink.tasks.cases import Graded
from weaklink.tasks.task import Task


class ByReference(Prepared):
    """The data with a reference run's decisions as its labels."""

    @classmethod
    def of(cls, data: Prepared) -> "ByReference":
        return cls(data.reader, data.scan, data.preprocessing, data.names, data.grader)

    def grade(self, row: int, found: Decisions, targets: Decisions) -> Graded:
        """Counts an object as kept only if it still reaches the threshold.

        A sweep lets it hold at a lower score, which would hide a run whose scores have all sunk.
        """
        return self.grader.grade(self.in_image(row, found), targets)


@dataclass(frozen=True)
class Tables:
    """The graded answers of a run, with an audit's columns."""

    images: pa.Table
    # A classifier has no table of decisions, and only a detector has detections.
    decisions: pa.Table | None
    detections: pa.Table | None


def tables_of(
    task: Task, data: Prepared, run: GradedRun, rows: Array, with_detections: bool = True
) -> Tables:
    """Tabulates a run's grading of these rows."""
    splits = np.full(len(data.dataset), "compared")
    columns = outcome_columns(data, run.outcomes[rows], splits)
    names = ("image", *task.image_columns)
    images = pa.table({name: columns[name] for name in names if name in columns})
    decisions = None
    detections = None
    if task.has_decision_table:
        decisions = stored_decisions.decision_table(images, run.graded(rows), task.name, True)
    if task.decides_boxes and with_detections:
        detections = stored_decisions.detection_table(images, run.graded(rows), True)
    return Tables(images, decisions, detections)


def of_run(table: pa.Table, run: str) -> pa.Table:
    """Adds the column `run`, so that several runs can share a table."""
    return table.append_column("run", pa.repeat(pa.scalar(run), len(table)))
