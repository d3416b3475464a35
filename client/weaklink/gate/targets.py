"""The things that an audit's labels say are there, each with what the model made of it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.record import AuditRecord
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.tasks import TASKS
from weaklink.tasks.grader import Grader


def grader_of(record: AuditRecord) -> Grader:
    summary = record.summary
    return TASKS[summary.task].grader_type(
        len(summary.classes), summary.threshold, summary.candidate_threshold
    )


def target_table(record: AuditRecord) -> pa.Table:
    """A row for each. `shipped` is the class as the model ships, and `shipped_iou` and the like go with it."""
    decisions = record.decisions
    if decisions is None:
        return record.predictions
    decisions = decisions.filter(decisions["target"].to_numpy() >= 0)
    decisions = decisions.sort_by([(name, "ascending") for name in ("split", "image", "target")])
    table = decisions.filter(pc.invert(decisions["as_shipped"]))
    shipped = decisions.filter(decisions["as_shipped"])
    if record.summary.low_precision:
        table = table.append_column("shipped", shipped["prediction"])
        for name in {"iou", *stored_decisions.BOX_COLUMNS}.intersection(table.column_names):
            table = table.append_column(f"shipped_{name}", shipped[name])
    return table


def labelled_by(record: AuditRecord, baseline: AuditRecord, renumbered: Array) -> AuditRecord:
    """With no labels, the baseline's decisions stand in for them. Images that it lacks are left out.

    `renumbered` leads from its classes to the record's. Only the clean decisions are graded again.
    """
    old = baseline.predictions
    places = pc.index_in(record.predictions["hash"], old["hash"])
    images = record.predictions.filter(places.is_valid())
    old = old.take(places.drop_null())
    if record.decisions is None:
        labels = pa.array(renumbered[old["prediction"].to_numpy()].astype(np.int32))
        images = images.set_column(images.column_names.index("label"), "label", labels)
        return replace(record, images=images, rest=None)

    summary = record.summary
    if summary.task == "segment":
        _require_comparable_maps(record, baseline)
    grader = grader_of(record)
    stand_ins = [
        grader_of(baseline).as_labels(_renumbered(stored_decisions.from_row(row), renumbered))
        for row in old["found"].to_pylist()
    ]
    decisions = []
    detections = []
    for column in {"found", "shipped_found"}.intersection(images.column_names):
        found = map(stored_decisions.from_row, images[column].to_pylist())
        graded = [
            grader.grade(own, stand_in, are_stand_ins=True)
            for own, stand_in in zip(found, stand_ins, strict=True)
        ]
        as_shipped = column == "shipped_found"
        decisions.append(stored_decisions.decision_table(images, graded, summary.task, as_shipped))
        detections.append(stored_decisions.detection_table(images, graded, as_shipped))
    return replace(
        record,
        images=images,
        rest=None,
        decisions=pa.concat_tables(decisions),
        detections=pa.concat_tables(detections),
    )


def _renumbered(found: Decisions, renumbered: Array) -> Decisions:
    return replace(found, classes=renumbered[found.classes], pixels=renumbered[found.pixels])


def _require_comparable_maps(*records: AuditRecord) -> None:
    if not all(record.summary.settings.images for record in records):
        raise InputError(
            "With no masks, segmenters are compared by their own maps, and --no-images leaves those "
            "out. Audit both without it, or with --masks."
        )
    fits = {
        None if fit is None else (fit.pad, isinstance(fit.resize, tuple))
        for fit in (record.summary.identity.preprocessing for record in records)
    }
    if len(fits - {None}) > 1:
        raise InputError(
            "The two audits fit the images otherwise, so their maps cannot be compared. Give both the same --fit."
        )
