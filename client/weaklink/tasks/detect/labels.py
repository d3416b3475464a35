"""A detector's labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.labels import agreement
from weaklink.data.labels.class_names import ClassName
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Annotations, LabelledBoxes
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.tasks.class_orders import numbered_orders
from weaklink.tasks.detect.grader import ObjectGrader
from weaklink.tasks.grader import Grader
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import listed

# An object of another class than its label counts as this many nats against an order of classes.
MISMATCH = 3
# With this many confident objects, so low a share that fit their labels shows the labels to be wrong.
ENOUGH_OBJECTS = 10
LEAST_FITTING = 0.15
# How far the proportions that the labels give an image may be from its own.
PROPORTIONS_SLACK = 0.05


@dataclass(frozen=True)
class BoxTruth(GroundTruth):
    items: Sequence[LabelledBoxes]
    indices: dict[int, int]

    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        item = self.items[row]
        classes = np.array([self.indices[number] for number in item.numbers], int)
        return Decisions(classes, 1.0 - item.is_crowd, item.boxes)

    def identity(self) -> object:
        each = (self.of(row, None) for row in range(len(self.items)))
        return [[x.classes.tolist(), x.scores.tolist(), x.boxes.round(6).tolist()] for x in each]

    def require_fitting(self, ids: Sequence[str], sizes: Sequence[tuple[int, ...]]) -> None:
        """Boxes that were drawn on a picture before it was turned upright would lie elsewhere on it."""
        if wrong := [
            name
            for name, item, size in zip(ids, self.items, sizes, strict=True)
            if item.proportions
            and abs(np.log(item.proportions * size[0] / size[1])) > PROPORTIONS_SLACK
        ]:
            raise InputError(
                f"The labels give other proportions to these images than they have, once upright: "
                f"{listed(wrong)}. Mend their width and height, or remove their EXIF orientation."
            )

    def misfit(
        self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]
    ) -> float:
        labelled, predicted = _paired_classes(grader, found, labels)
        return float(MISMATCH * np.sum(labelled != predicted))

    def fault(self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]) -> str:
        labelled, predicted = _paired_classes(grader, found, labels)
        used = set(self.indices.values())
        decided = [grader.as_labels(own) for own in found]
        objects = sum(np.isin(own.classes[own.scores > 0], list(used)).sum() for own in decided)
        targets = sum(len(own.classes) for own in labels)
        if min(objects, targets) >= ENOUGH_OBJECTS and len(labelled) < LEAST_FITTING * min(
            objects, targets
        ):
            return (
                f"Only {len(labelled)} of the model's {objects} confident objects overlap one of the "
                f"{targets} labelled boxes, which may be another set's, or in another form"
            )
        if len(labelled) < 2:
            return ""
        if shifted := agreement.mislabelling(labelled, predicted, self.names):
            return shifted
        right = int(np.sum(labelled == predicted))
        if len(labelled) >= ENOUGH_OBJECTS and right < LEAST_FITTING * len(labelled):
            return f"Of {len(labelled)} objects that overlap a labelled box, only {right} have its class"
        return ""


def _paired_classes(
    grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]
) -> Array:
    assert isinstance(grader, ObjectGrader)
    return np.concatenate(list(map(grader.paired_classes, found, labels))).T


def box_truths(
    labels: Annotations, count: int, given: list[ClassName], own: list[ClassName]
) -> list[GroundTruth]:
    used = {number for item in labels.items for number in item.numbers}
    if not used:
        raise InputError("The labels hold no box. Give the right ones, or only the images.")
    orders = numbered_orders(labels, used, count, given, own)
    return [BoxTruth(x.names, x.description, labels.items, x.indices) for x in orders]
