"""A detector finds objects, each with a box, a class and a score."""

import numpy as np

from weaklink.data.sources.dataset import Annotations
from weaklink.decisions import Decisions
from weaklink.tasks.cases import BOX_COLUMNS, LABEL_BOX_COLUMNS
from weaklink.tasks.detect.changes import ObjectChanges
from weaklink.tasks.detect.grader import ObjectGrader
from weaklink.tasks.detect.labels import box_truths
from weaklink.tasks.detect.tracking import BoxTracker
from weaklink.tasks.outputs import OutputSample
from weaklink.tasks.task import KnownClasses, Task
from weaklink.tasks.truth import GroundTruth
from weaklink.tasks.words import Words
from weaklink.wording import counted

# At most this share of a detector's objects may have their centres outside its input.
MOST_OUTSIDE = 0.25


class Detection(Task):
    name = "detect"
    words = Words(
        model="detector",
        target="object",
        measure="recall",
        meaning="Recall is the share of the labelled objects that the model finds confidently, in "
        "the right class.",
        agreement="objects that stay as they were.",
        flip="A confident object flips when it vanishes, to nothing, or takes another class. A "
        "confident object that appears is a flip from nothing.",
        metric="mAP",
        class_metric="AP",
    )
    grader_type = ObjectGrader
    changes = ObjectChanges()
    tracker_type = BoxTracker
    label_kind = "boxes"
    decides_boxes = True
    may_decide_nothing = True
    case_columns = (*Task.case_columns, *BOX_COLUMNS, *LABEL_BOX_COLUMNS)

    def _from_annotations(self, labels: Annotations, classes: KnownClasses) -> list[GroundTruth]:
        return box_truths(labels, classes)

    def misreading(self, sample: OutputSample) -> str:
        threshold = sample.info.threshold
        boxes = np.concatenate(
            [image.boxes[image.scores >= threshold] for image in sample.decisions]
        )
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
        self, decisions: Decisions, names: list[str], threshold: float
    ) -> tuple[str, bool]:
        if (decisions.scores >= threshold).any():
            return "makes no change to its boxes for", False
        return "finds no object in", True
