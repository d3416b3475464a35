"""Set the decisions of a detector, a segmenter or a multi-label model against its labels."""

from weaklink.decisions import TaskName
from weaklink.tasks.detect import ObjectGrader
from weaklink.tasks.grader import Grader
from weaklink.tasks.multi_label import LabelGrader
from weaklink.tasks.segment import RegionGrader


def grader_for(
    task: TaskName, classes: int, threshold: float, candidate_threshold: float
) -> Grader:
    """A classifier has none: its one decision is simply right or wrong."""
    if task == "detect":
        return ObjectGrader(classes, threshold, candidate_threshold)
    return {"multi-label": LabelGrader, "segment": RegionGrader}[task](classes)
