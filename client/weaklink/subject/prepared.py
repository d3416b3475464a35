"""The data as a command gets it: model-ready images, with their labels in the model's classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.geometry import extent_in_input
from weaklink.data.images.pixels import InputFormat, by
from weaklink.data.images.reader import ImageReader
from weaklink.data.images.scan import Scan, scan
from weaklink.data.masks.labels import LabelMasks
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.input_size import matched_at_shape, require_resizable
from weaklink.tasks import task_of
from weaklink.tasks.cases import Graded
from weaklink.tasks.grader import Grader
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import listed

RANGE_IMAGES = 16
NO_LABEL = -1


@dataclass(frozen=True)
class Decided:
    """Holds a model's decisions on some rows of the data, with the weak ones, as the service gave them."""

    model: Model
    by_row: Mapping[int, Decisions]


@dataclass(frozen=True)
class Prepared:
    """Holds a command's images and labels, and grades a model's decisions on them.

    A row is an image's place in the data. The service gives boxes in fractions of the model's
    input, and graded boxes are in fractions of the image.
    """

    reader: ImageReader
    scan: Scan
    preprocessing: Preprocessing | None
    names: list[str]
    grader: Grader
    # With no ground truth, the model's own clean decisions stand in for the labels.
    truth: GroundTruth | None = None
    # Masks whose labels need not be the model's classes, for the commands that grade nothing.
    masks: LabelMasks | None = None
    # What was decided while the labels were checked, which need not be run again.
    decided: Decided | None = None

    def decided_by(self, model: Model) -> Mapping[int, Decisions]:
        return self.decided.by_row if self.decided and self.decided.model is model else {}

    @property
    def is_labelled(self) -> bool:
        return self.truth is not None

    @cached_property
    def labels(self) -> Array:
        """Gives each image's class. All are NO_LABEL unless the labels give each image exactly one."""
        classes = self.truth.class_of_each() if self.truth else None
        return np.full(len(self.dataset), NO_LABEL) if classes is None else classes

    @cached_property
    def strata(self) -> Array:
        """Gives each image the group that samples are balanced by: its class, or else 0."""
        return np.maximum(self.labels, 0)

    @property
    def dataset(self) -> Dataset:
        return self.reader.dataset

    @property
    def input_format(self) -> InputFormat:
        return self.reader.input_format

    @property
    def hashes(self) -> Sequence[str]:
        """Gives the hash of each image's file or array."""
        return self.reader.hashes

    @property
    def value_hashes(self) -> Sequence[str]:
        """Gives the hash of each image's pixels, which copies of an image share."""
        return self.scan.value_hashes

    @property
    def inputs(self) -> Inputs:
        return self.reader.inputs(self.preprocessing)

    @property
    def input_range(self) -> tuple[float, float]:
        """Finds the lowest and the highest value in a few of the inputs."""
        count = len(self.dataset)
        some = self.inputs.read(range(0, count, math.ceil(count / RANGE_IMAGES)))
        return float(some.min()), float(some.max())

    def extent(self, row: int) -> Array:
        """Gives the box that the whole image takes up, in fractions of the input."""
        if self.preprocessing is None:
            return np.array([0.0, 0, 1, 1])
        size = self.scan.image_sizes[row]
        return extent_in_input(size, self.input_format.size, self.preprocessing)

    def boxes_in_image(self, row: int, boxes: Array) -> Array:
        """Converts boxes from fractions of the input to fractions of the image: [boxes, 4].

        They are cut at the image's edge, as labels are. Without labels they are left whole, since a
        box in the padding must still match itself.
        """
        extent = self.extent(row)
        corners = (boxes.reshape(-1, 2, 2) - extent[:2]) / (extent[2:] - extent[:2])
        return np.asarray(corners.clip(0, 1) if self.truth else corners).reshape(-1, 4)

    def in_image(self, row: int, found: Decisions) -> Decisions:
        if not len(found.boxes):
            return found
        return replace(found, boxes=self.boxes_in_image(row, found.boxes))

    def targets(self, row: int, clean: Decisions) -> Decisions:
        """Gives what the model should decide about an image: its labels, or else its clean decisions."""
        if self.truth:
            return self.truth.of(row, self.preprocessing)
        return self.grader.as_labels(self.in_image(row, clean))

    def grade(self, row: int, found: Decisions, targets: Decisions) -> Graded:
        return self.grader.grade(self.in_image(row, found), targets, are_stand_ins=not self.truth)

    def cases(self, row: int, found: Decisions, targets: Decisions) -> Array:
        return self.grader.cases(self.in_image(row, found), targets, are_stand_ins=not self.truth)

    def regions(self, rows: Sequence[int] | Array) -> Array | None:
        """Gives the images' masks, if the labels are masks. The service uses them to place moved pixels."""
        if not self.truth or not self.truth.of(int(rows[0]), self.preprocessing).pixels.size:
            return None
        return np.stack([self.truth.of(int(row), self.preprocessing).pixels for row in rows])


@dataclass(frozen=True)
class Scanned:
    """Holds images that have all been read once, and whose preprocessing is not settled yet."""

    reader: ImageReader
    scan: Scan

    def prepared(
        self,
        model: Model,
        preprocessing: Preprocessing | None,
        names: list[str],
        truth: GroundTruth | None = None,
    ) -> Prepared:
        grader = task_of(model.info).grader(model.info)
        return Prepared(self.reader, self.scan, preprocessing, names, grader, truth)

    def suited(self, preprocessing: Preprocessing | None) -> Preprocessing | None:
        """Carries over a preprocessing that was settled for other images, which may be stored otherwise."""
        holds_floats = self.reader.dataset.holds_floats
        values = math.prod(self.reader.input_format.shape)
        is_ready = holds_floats and set(map(math.prod, self.scan.sizes)) == {values}
        if preprocessing is None and not is_ready:
            raise InputError(
                "The model was given ready arrays before, so nothing shows how these images must be "
                "prepared. Give them as arrays of the same shape, or give --preprocess."
            )
        if preprocessing is None or (is_ready and self.scan.float_white is None):
            return None
        if holds_floats and self.scan.float_white is None:
            raise unfitting_floats(self.scan, self.reader.input_format)
        if not holds_floats:
            require_resizable(self.reader.input_format, self.scan.sizes)
        if self.scan.float_white:
            return preprocessing.model_copy(update={"white": self.scan.float_white})
        if self.scan.has_16_bits and preprocessing.white == 1:
            raise InputError(
                "The model was given floats from 0 to 1 before, so nothing shows how many bits of "
                "these 16-bit images are in use. Give --bits."
            )
        return preprocessing


def unfitting_floats(arrays: Scan, input_format: InputFormat) -> InputError:
    return InputError(
        f"The model takes images of shape {by(input_format.shape)}, and these are "
        f"{listed(map(by, arrays.sizes), 3)}. Float arrays pass to the model untouched: put their "
        "axes in its order. Pixels from 0 to 1 are resized and scaled if you give --preprocess."
    )


def scanned_at(model: Model, dataset: Dataset, reporter: Reporter) -> Scanned:
    """Reads every image once, for the input shape that the model has now."""
    dataset, input_format = matched_at_shape(model, dataset)
    found = scan(dataset, input_format, reporter)
    return Scanned(ImageReader(dataset, input_format, found.hashes), found)
