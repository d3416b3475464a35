"""How the gate compares two segmenters."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.data.schema import Preprocessing
from weaklink.errors import InputError
from weaklink.tasks.changes import Changes
from weaklink.tasks.estimates import NOTICEABLE


class RegionChanges(Changes):
    least_rule = "min_mean_iou"
    test_count = 10
    # A case's prediction is only the class that most of its region's pixels get.
    decided_column = "decision"
    close_call = 0.01

    def firmness(self, cases: pa.Table) -> Array:
        """A region is as firm as it is large, as a share of its image."""
        return np.asarray(cases["area"].to_numpy())

    def difference(self, cases: Array) -> float:
        """Gives what the regions fall short of an IoU of 1, on average. A speck counts for less."""
        weights = np.minimum(cases["union"], self.close_call)
        shortfall = np.average(1 - cases["intersection"] / cases["union"], weights=weights)
        return float(shortfall) if shortfall > NOTICEABLE else 0.0

    def can_measure(self, decisions: pa.Table, detections: pa.Table | None) -> bool:
        return "union" in decisions.column_names

    def region_ious(self, targets: pa.Table) -> Array:
        return np.asarray(targets["iou"])

    def require_stand_ins(self, keep_images: bool, ways: Sequence[Preprocessing | None]) -> None:
        if not keep_images:
            raise InputError(
                "With no masks, segmenters are compared by their own maps, and --no-images leaves "
                "those out. Audit both without it, or with --masks."
            )
        if len({(way.pad, isinstance(way.resize, tuple)) for way in ways if way}) > 1:
            raise InputError(
                "The two audits fit the images otherwise, so their maps cannot be compared. "
                "Give both the same --fit."
            )
