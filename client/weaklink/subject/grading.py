"""Grade a model's decisions on the data's images: against their labels, or else its own clean run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.geometry import Size, extent_in_input
from weaklink.data.schema import Preprocessing
from weaklink.decisions import Decisions
from weaklink.subject.calibration.survey import Survey
from weaklink.tasks import grader_for
from weaklink.tasks.grader import Graded, Grader
from weaklink.tasks.labels.truth import GroundTruth


@dataclass(frozen=True)
class Grading:
    """The service's boxes are in fractions of the input. From here on they are of the image."""

    grader: Grader
    answers: GroundTruth | None
    preprocessing: Preprocessing | None
    input_size: Size
    image_sizes: Sequence[Size]

    @classmethod
    def of(
        cls, data: Survey, answers: GroundTruth | None, preprocessing: Preprocessing | None
    ) -> "Grading":
        info = data.model.info
        assert info.task
        grader = grader_for(info.task, info.classes, info.threshold, info.candidate_threshold)
        return cls(
            grader, answers, preprocessing, data.reader.input_format.size, data.scan.image_sizes
        )

    def extent(self, row: int) -> Array:
        """The box that the whole image takes up, in fractions of the input."""
        if self.preprocessing is None:
            return np.array([0.0, 0, 1, 1])
        return extent_in_input(self.image_sizes[row], self.input_size, self.preprocessing)

    def boxes_in_image(self, row: int, boxes: Array) -> Array:
        """Labels end at the image's edge. With none, a box in the padding must still match itself."""
        extent = self.extent(row)
        corners = (boxes.reshape(-1, 2, 2) - extent[:2]) / (extent[2:] - extent[:2])
        return np.asarray(corners.clip(0, 1) if self.answers else corners).reshape(-1, 4)

    def in_image(self, row: int, found: Decisions) -> Decisions:
        return (
            replace(found, boxes=self.boxes_in_image(row, found.boxes))
            if len(found.boxes)
            else found
        )

    def labels(self, row: int, clean: Decisions) -> Decisions:
        if self.answers:
            return self.answers.of(row, self.preprocessing)
        return self.grader.as_labels(self.in_image(row, clean))

    def grade(self, row: int, found: Decisions, labels: Decisions) -> Graded:
        return self.grader.grade(self.in_image(row, found), labels, are_stand_ins=not self.answers)

    def cases(self, row: int, found: Decisions, labels: Decisions) -> Array:
        return self.grader.cases(self.in_image(row, found), labels, are_stand_ins=not self.answers)

    def regions(self, rows: Sequence[int] | Array) -> Array | None:
        """A segmenter's masks, by which the service tells where moved pixels lie."""
        if not self.answers or not self.answers.of(int(rows[0]), self.preprocessing).pixels.size:
            return None
        return np.stack([self.answers.of(int(row), self.preprocessing).pixels for row in rows])
