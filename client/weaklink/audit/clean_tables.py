"""Turn a clean run into the tables of a record. The task says which columns they have."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.clean_run import CleanRun
from weaklink.subject.prepared import Prepared


@dataclass(frozen=True)
class CleanTables:
    """The tables that `AuditRecord` has under the same names."""

    images: pa.Table
    rest: pa.Table
    decisions: pa.Table | None
    detections: pa.Table | None


def clean_tables(clean: CleanRun, splits: Array, with_detections: bool) -> CleanTables:
    """Builds the tables. `splits` names the split of each row of the data."""
    is_used = np.isin(splits, ("swept", "held_out"))
    used = np.flatnonzero(is_used)
    rows = np.concatenate([used, np.flatnonzero(clean.audited.is_known & ~is_used)])
    images = _image_table(clean, rows, splits)

    decisions = []
    detections = []
    for run, as_shipped in ((clean.audited, False), (clean.shipped, True)):
        if run and clean.task.has_decision_table:
            graded = run.graded(rows)
            decisions.append(
                stored_decisions.decision_table(images, graded, clean.task.name, as_shipped)
            )
            if with_detections:
                detections.append(stored_decisions.detection_table(images, graded, as_shipped))
    return CleanTables(
        images=images[: len(used)],
        rest=images[len(used) :],
        decisions=pa.concat_tables(decisions) if decisions else None,
        detections=pa.concat_tables(detections) if detections else None,
    )


def outcome_columns(data: Prepared, outcomes: Array, splits: Array) -> dict[str, Any]:
    """Turns OUTCOMEs into columns, and adds each image's name, split and hash."""
    rows = outcomes["row"]
    columns = {name: outcomes[name] for name in outcomes.dtype.names or ()}
    columns["image"] = pa.array(data.dataset.ids, pa.string()).take(rows)
    columns["split"] = pa.array(splits[rows], pa.string())
    columns["hash"] = pa.array(data.hashes, pa.string()).take(rows)
    return columns


def _image_table(clean: CleanRun, rows: Array, splits: Array) -> pa.Table:
    columns = outcome_columns(clean.data, clean.audited.outcomes[rows], splits)
    if clean.shipped:
        columns["shipped"] = clean.shipped.outcomes["prediction"][rows]
        columns["shipped_credit"] = clean.shipped.outcomes["credit"][rows]
    for name, run in (("found", clean.audited), ("shipped_found", clean.shipped)):
        if run and run.stored:
            columns[name] = pa.array([run.stored[row] for row in rows], stored_decisions.TYPE)
    names = ("image", *clean.task.image_columns)
    return pa.table({name: columns[name] for name in names if name in columns})
