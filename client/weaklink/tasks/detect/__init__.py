"""A detector finds objects, each with a box, a class and a score."""

import numpy as np

from weaklink.data.sources.dataset import Annotations
from weaklink.decisions import Decisions
from weaklink.tasks.detect.grader import ObjectGrader
from weaklink.tasks.detect.labels import box_truths
from weaklink.tasks.outputs import OutputSample
from weaklink.tasks.task import KnownClasses, Task
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import counted

# The share of a detector's objects whose centres may lie outside its input.
MOST_OUTSIDE = 0.25


class Detection(Task):
    name = "detect"
    grader_type = ObjectGrader
    label_kind = "boxes"
    sees_whole_images = True
    decides_boxes = True

    def _from_annotations(self, labels: Annotations, classes: KnownClasses) -> list[GroundTruth]:
        return box_truths(labels, classes.info.classes, classes.given, classes.declared)

    def misreading(self, sample: OutputSample) -> str:
        threshold = sample.info.threshold
        boxes = np.concatenate([x.boxes[x.scores >= threshold] for x in sample.decisions])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        outside = int(((centres < 0) | (centres > 1)).any(axis=1).sum())
        if outside < 2 or outside <= MOST_OUTSIDE * len(boxes):
            return ""
        images = counted(len(sample.decisions), "image")
        return (
            f"{outside} of the model's {len(boxes)} objects in {images} lie outside the image, so "
            "its boxes are not in the units that they seemed to be in. Export it with boxes in "
            "fractions of its input, or in that input's pixels."
        )

    def only_decision(
        self, found: Decisions, names: list[str], threshold: float
    ) -> tuple[str, bool]:
        if (found.scores >= threshold).any():
            return "makes no change to its boxes for", False
        return "finds no object in", True
