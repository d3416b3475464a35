"""From a model and the user's data to checked, labelled, model-ready images."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from weaklink.data import class_names, preprocessing
from weaklink.data.calibration import Calibration
from weaklink.data.dataset import Dataset, loaded
from weaklink.data.inputs import ImageReader
from weaklink.data.label_checks import ClassOrder, features_error
from weaklink.data.mappings import mappings
from weaklink.data.measured import measure
from weaklink.data.pixels import UNREADABLE, Frame, decode
from weaklink.data.reading import describe_reading
from weaklink.errors import InputError
from weaklink.model import Inputs, Model
from weaklink.progress import Reporter
from weaklink.record.schema import Preprocessing, Reading
from weaklink_proto.tensors import Array


class DataOptions(TypedDict, total=False):
    """How to read the data. docs/data.md and docs/preprocessing.md describe each."""

    classes: str | Path | Sequence[str] | None
    preprocess: str | Path | None
    size: tuple[int, ...] | None
    resize: int | tuple[int, int] | None
    fit: Literal["crop", "squash", "pad"] | None
    interpolation: str | None
    bits: int | None
    scale: float | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    channel_order: Literal["rgb", "bgr"] | None
    trust_labels: bool


RANGE_IMAGES = 16
EXPLICIT = (
    "size",
    "resize",
    "fit",
    "interpolation",
    "bits",
    "scale",
    "mean",
    "std",
    "channel_order",
)


@dataclass(frozen=True)
class Prepared:
    model: Model
    reader: ImageReader
    how: Preprocessing | None
    labels: Array
    names: list[str]
    reading: Reading | None = None
    # Copies of one image share theirs.
    value_hashes: Sequence[str] = ()

    @property
    def dataset(self) -> Dataset:
        return self.reader.dataset

    @property
    def frame(self) -> Frame:
        return self.reader.frame

    @property
    def hashes(self) -> Sequence[str]:
        return self.reader.hashes

    @property
    def inputs(self) -> Inputs:
        return self.reader.inputs(self.how)

    @property
    def input_range(self) -> tuple[float, float]:
        """The lowest and highest value in a few inputs."""
        some = self.inputs.read(range(len(self.dataset))[:: -(-len(self.dataset) // RANGE_IMAGES)])
        return float(some.min()), float(some.max())


def requested(options: DataOptions) -> dict[str, Any]:
    explicit = {key: options.get(key) for key in EXPLICIT}
    return preprocessing.requested(options.get("preprocess"), explicit)


def sizes_of(options: DataOptions, dataset: Dataset | None = None) -> Iterator[tuple[int, ...]]:
    """The size that the user asks for, or else the size or shape of the first image."""
    if size := requested(options).get("size"):
        yield tuple(size) * (2 if len(size) == 1 else 1)
    elif dataset and isinstance(item := dataset.item(0), np.ndarray):
        yield item.shape
    elif dataset:
        with contextlib.suppress(*UNREADABLE):
            yield decode(loaded(dataset.item(0)), Frame((3, 0, 0), 0, "")).shape[:-1]


def known_names(model: Model, options: DataOptions) -> list[list[class_names.ClassName]]:
    """The class names that the user gave, and those in the model's metadata."""
    classes = options.get("classes")
    given = [] if classes is None else class_names.from_user(classes, model.any_classes)
    own = class_names.from_metadata(model.description.metadata, model.any_classes)
    return [given, own or [class_names.ClassName(label) for label in model.description.labels]]


def index_names(model: Model, options: DataOptions) -> list[str]:
    given, metadata = known_names(model, options)
    return [name.shown for name in given or metadata] or [str(i) for i in range(model.any_classes)]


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
        if model.description.resembles_features and not (given or metadata):
            raise features_error(
                model, f"the data has {len(dataset.label_names)} classes"
            ) from None
        raise
    return [
        ClassOrder(np.array([x.indices[label] for label in labels]), x.names, x.how, x.guessed)
        for x in found
    ]


def prepare(model: Model, dataset: Dataset, options: DataOptions, reporter: Reporter) -> Prepared:
    given = requested(options)
    orders = class_orders(model, dataset, options)
    data = measure(model, dataset, given, reporter)
    found = Calibration(data, orders, options.get("trust_labels", False), reporter).run()
    how = found.candidate.how
    order = found.order
    reading = describe_reading(
        data, how, found.sources, order.names, f"{order.how}; {found.support}"
    )
    reporter.show(reading.rows())
    return Prepared(
        data.model, data.reader, how, order.labels, order.names, reading, data.scan.value_hashes
    )
