"""From a model and the user's data to checked, labelled, model-ready images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.image_files import upright_size
from weaklink.data.images.pixels import UNREADABLE, InputFormat
from weaklink.data.images.reader import ImageReader
from weaklink.data.labels import class_names
from weaklink.data.labels.mappings import mappings
from weaklink.data.schema import Preprocessing, Reading, RunIdentity
from weaklink.data.sources.dataset import Dataset, fingerprint
from weaklink.errors import InputError, NeedsTaskError
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.calibration.class_race import ClassCalibration
from weaklink.subject.calibration.reading import describe_reading
from weaklink.subject.calibration.survey import survey
from weaklink.subject.grading import Grading
from weaklink.subject.label_checks import ClassOrder, features_error
from weaklink.subject.options import DataOptions

RANGE_IMAGES = 16
NO_LABEL = -1


@dataclass(frozen=True)
class Prepared:
    model: Model
    reader: ImageReader
    preprocessing: Preprocessing | None
    # A classifier's, for each image. All are NO_LABEL for other tasks, and for data that has none.
    labels: Array
    names: list[str]
    reading: Reading | None = None
    # Copies of one image share theirs.
    value_hashes: Sequence[str] = ()
    # For an audit of any other task.
    grading: Grading | None = None

    @property
    def is_labelled(self) -> bool:
        return self.grading.answers is not None if self.grading else self.labels[0] != NO_LABEL

    @cached_property
    def strata(self) -> Array:
        """For each image, the group that samples are balanced by: its class, or else 0."""
        return np.maximum(self.labels, 0)

    @property
    def dataset(self) -> Dataset:
        return self.reader.dataset

    @property
    def input_format(self) -> InputFormat:
        return self.reader.input_format

    @property
    def hashes(self) -> Sequence[str]:
        return self.reader.hashes

    @property
    def inputs(self) -> Inputs:
        return self.reader.inputs(self.preprocessing)

    @property
    def identity(self) -> RunIdentity:
        return RunIdentity(
            model=self.model.files.id,
            output=self.model.info.output,
            images=fingerprint([list(self.dataset.ids), self.hashes, self.labels.tolist()]),
            preprocessing=self.preprocessing,
        )

    @property
    def input_range(self) -> tuple[float, float]:
        """The lowest and highest value in a few inputs."""
        count = len(self.dataset)
        some = self.inputs.read(range(0, count, math.ceil(count / RANGE_IMAGES)))
        return float(some.min()), float(some.max())


def likely_size(options: DataOptions, dataset: Dataset | None = None) -> tuple[int, ...]:
    """The size that the user asks for, or else the size or shape of the first image. It may be empty."""
    if size := options.given_preprocessing().get("size"):
        return tuple(size) * (2 if len(size) == 1 else 1)
    if not dataset:
        return ()
    first = dataset.item(0)
    if isinstance(first, np.ndarray):
        return first.shape
    try:
        return upright_size(first.read_bytes() if isinstance(first, Path) else first)
    except UNREADABLE:
        return ()  # The scan names it.


def known_names(model: Model, options: DataOptions) -> list[list[class_names.ClassName]]:
    """The class names that the user gave, and those in the model's metadata."""
    classes = options.classes
    is_detector = model.info.task == "detect"
    given = (
        []
        if classes is None
        else class_names.from_user(classes, model.info.any_classes, is_detector)
    )
    own = class_names.from_metadata(model.info.metadata, model.info.any_classes)
    return [given, own or [class_names.ClassName(label) for label in model.info.labels]]


def index_names(model: Model, options: DataOptions) -> list[str]:
    given, metadata = known_names(model, options)
    return [name.shown for name in given or metadata] or [
        str(i) for i in range(model.info.any_classes)
    ]


def shown_names(model: Model, options: DataOptions) -> list[str]:
    """As `index_names`, with words in the place of bare numbers."""
    names = index_names(model, options)
    if names[:2] != ["0", "1"][: len(names)]:
        return names
    if model.info.pixel_classes == 2:
        return ["background", "foreground"]
    return ["object"] if len(names) == 1 else [f"class {name}" for name in names]


def require_one_class_each(dataset: Dataset) -> None:
    """For a classifier. Text files that are no boxes are only ignored."""
    labels = dataset.annotations
    if labels and labels.kind == "tags":
        advice = (
            "The model is read as a classifier. If it decides each label by itself, name that task."
        )
        raise NeedsTaskError(f"{labels.objection} {advice}", "multi-label")
    if labels and not labels.fault:
        raise InputError(
            f"The labels are {labels.kind}, and the model is a classifier. Give a class for each "
            "image, or only the images."
        )


def class_orders(model: Model, dataset: Dataset, options: DataOptions) -> list[ClassOrder]:
    """Every way in which the labels could map to the model's classes."""
    labels = dataset.labels
    count = model.classes
    assert labels is not None
    if isinstance(labels, np.ndarray):
        if labels.max() >= count:
            row = int(labels.argmax())
            raise InputError(
                f"The label of row {dataset.ids[row]} is {labels[row]}, and the model's classes "
                f"run from 0 to {count - 1}. Give class indices that count from 0."
            )
        return [ClassOrder(labels, index_names(model, options), "as the indices given")]
    given, metadata = known_names(model, options)
    try:
        found = mappings(dataset.label_names, count, given, metadata)
    except InputError:
        if model.info.resembles_features and not (given or metadata):
            raise features_error(
                model, f"the data has {len(dataset.label_names)} classes"
            ) from None
        raise
    return [
        ClassOrder(
            np.array([x.indices[label] for label in labels]), x.names, x.description, x.guessed
        )
        for x in found
    ]


def prepare(model: Model, dataset: Dataset, options: DataOptions, reporter: Reporter) -> Prepared:
    """For a classifier and labelled images."""
    orders = class_orders(model, dataset, options)
    data = survey(model, dataset, options.given_preprocessing(), reporter)
    with data.undecided():
        settled = ClassCalibration(data, orders, options.trust_labels, reporter).run()
    preprocessing = settled.candidate.preprocessing
    order = settled.labels
    classes_source = f"{order.description}; {settled.support}"
    reading = describe_reading(data, preprocessing, settled.sources, order.names, classes_source)
    reporter.show(reading.rows())
    return Prepared(
        data.model,
        data.reader,
        preprocessing,
        order.labels,
        order.names,
        reading,
        data.scan.value_hashes,
    )
