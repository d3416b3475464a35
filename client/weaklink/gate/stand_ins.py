"""Where there are no labels, a baseline's decisions stand in for them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.decisions import Decisions
from weaklink.gate.evidence import Evidence


def labelled_by(audit: Evidence, baseline: Evidence, renumbered: Array) -> Evidence:
    """Grades an audit's clean decisions by a baseline's, and leaves out the images that this lacks.

    `renumbered` leads from the baseline's classes to the audit's.
    """
    places = pc.index_in(audit.images.table["hash"], baseline.images.table["hash"])
    images = audit.images.table.filter(places.is_valid())
    old_images = baseline.images.table.take(places.drop_null())
    record = replace(audit.record, images=images, rest=None)
    if not audit.task.has_decision_table:
        labels = renumbered[old_images["prediction"].to_numpy()].astype(np.int32)
        images = images.drop_columns("label").append_column("label", pa.array(labels))
        return Evidence(replace(record, images=images))

    summaries = audit.summary, baseline.summary
    audit.task.changes.require_stand_ins(
        all(summary.settings.images for summary in summaries),
        [summary.identity.preprocessing for summary in summaries],
    )
    stand_ins = [
        baseline.grader.as_labels(_renumbered(stored_decisions.from_row(row), renumbered))
        for row in old_images["found"].to_pylist()
    ]
    decisions = []
    detections = []
    for column in {"found", "shipped_found"}.intersection(images.column_names):
        graded = [
            audit.grader.grade(stored_decisions.from_row(row), stand_in, are_stand_ins=True)
            for row, stand_in in zip(images[column].to_pylist(), stand_ins, strict=True)
        ]
        shipped = column == "shipped_found"
        decisions.append(stored_decisions.decision_table(images, graded, audit.task.name, shipped))
        detections.append(stored_decisions.detection_table(images, graded, shipped))
    record = replace(record, decisions=pa.concat_tables(decisions))
    return Evidence(replace(record, detections=pa.concat_tables(detections)))


def _renumbered(image: Decisions, renumbered: Array) -> Decisions:
    return replace(image, classes=renumbered[image.classes], pixels=renumbered[image.pixels])
