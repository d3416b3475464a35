"""How the gate compares two detectors."""

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.tasks.cases import BOX_COLUMNS, LABEL_BOX_COLUMNS
from weaklink.tasks.changes import BoxFits, Changes
from weaklink.tasks.detect.grader import MATCHING_IOU
from weaklink_proto.boxes import paired_overlaps


class ObjectChanges(Changes):
    least_rule = "min_map"
    test_count = 10
    close_call = 0.2

    def target_numbers(self, targets: pa.Table, labels: Array) -> Array:
        """An image may hold several objects of a class, so each keeps its place among the labels."""
        return np.asarray(targets["target"])

    def can_measure(self, decisions: pa.Table, detections: pa.Table | None) -> bool:
        return detections is not None

    def box_fits(self, old: pa.Table, new: pa.Table) -> BoxFits:
        """A run that lacks its labels' boxes takes them from the other."""
        labelled = [run for run in (old, new) if LABEL_BOX_COLUMNS[0] in run.column_names]
        old_boxes = _boxes(old, BOX_COLUMNS)
        label_boxes = [_boxes(run, LABEL_BOX_COLUMNS) for run in labelled] or [old_boxes]
        old_ious = paired_overlaps(old_boxes, label_boxes[0])
        new_ious = paired_overlaps(_boxes(new, BOX_COLUMNS), label_boxes[-1])
        return BoxFits(old_ious, new_ious, old_ious >= MATCHING_IOU, bool(labelled))

    def thresholds(self, threshold: float, rule: str) -> list[float]:
        return [threshold]


def _boxes(targets: pa.Table, columns: tuple[str, ...]) -> Array:
    return np.stack([targets[name].to_numpy() for name in columns], axis=1).astype(float)
