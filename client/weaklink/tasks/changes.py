"""What the gate asks of a task, when it sets two runs of models side by side.

The tables here have a row for each target, with the columns of a record's decisions.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.data.schema import Preprocessing

# The service states a rule for decisions in words, and a threshold within the model only there.
THRESHOLD_IN_RULE = re.compile(
    r"(?:score above|score below|probability of|logit of) ([-\d.e]+)(?: to ([-\d.e]+))?"
)


@dataclass(frozen=True)
class BoxFits:
    """How well two runs' boxes fit the same targets. Each array has a value for each target."""

    old_ious: Array
    new_ious: Array
    # The old box fits its label, as it must if it was found and both runs number the labels alike.
    is_matched: Array
    # It is false if neither run holds the labels' boxes, so that the old boxes stand in for them.
    has_label_boxes: bool


class Changes:
    """The parts of a comparison that differ between tasks. Each task's package has a subclass."""

    # The gate's rule on the least value of the figure that the task's users measure.
    least_rule: str
    # How many statistical tests `--against` makes. They share its rate of false alarms equally.
    test_count: int
    # The name for the share of the targets that are found, if that is not the task's own measure.
    found_share_name = ""
    # The column of a record's cases that holds the classes which the model decided on.
    decided_column = "prediction"
    # A decision whose `firmness` is below this is a close call, which any conversion may turn.
    close_call = 0.6

    def firmness(self, cases: pa.Table) -> Array:
        """Says how far each decision is from changing: [cases]."""
        return np.asarray(cases["margin"].to_numpy())

    def difference(self, cases: Array) -> float:
        """Says how far an image's decisions are from another model's, from 0 for the same to 1.

        The CASEs have the other model's decisions as their labels.
        """
        return float(np.mean(cases["label"] != cases["prediction"])) if len(cases) else 0.0

    def target_numbers(self, targets: pa.Table, labels: Array) -> Array:
        """Numbers each target within its image, alike in every run on the same data: [targets]."""
        return labels

    def can_measure(self, decisions: pa.Table, detections: pa.Table | None) -> bool:
        """Tells whether a record's tables hold what each image adds to the task's figure."""
        return True

    def region_ious(self, targets: pa.Table) -> Array | None:
        """Gives each target's IoU with its mask, [targets], or None if the task has no regions."""
        return None

    def box_fits(self, old: pa.Table, new: pa.Table) -> BoxFits | None:
        """Compares the boxes of two runs' targets, row by row. It is None if the task has none."""
        return None

    def thresholds(self, threshold: float, rule: str) -> list[float]:
        """Lists the thresholds that a program applies to the outputs. It is empty for the usual one."""
        stated = THRESHOLD_IN_RULE.search(rule)
        return [float(number.rstrip(".")) for number in stated.groups() if number] if stated else []

    def require_stand_ins(self, keep_images: bool, ways: Sequence[Preprocessing | None]) -> None:
        """Raises InputError if one run's saved decisions cannot stand in for another's labels.

        `keep_images` is false if either run had --no-images. `ways` has each run's preprocessing.
        """
