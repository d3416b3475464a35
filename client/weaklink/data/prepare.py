"""From a model and the user's data to checked, labelled, model-ready images."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from weaklink.data import class_names, preprocessing
from weaklink.data.calibration import Calibration, Reading
from weaklink.data.dataset import Dataset
from weaklink.data.inputs import (
    UNREADABLE,
    Scan,
    by,
    frame_of,
    inputs_of,
    ready_frame,
    scan,
    settle_size,
)
from weaklink.data.mappings import mappings
from weaklink.data.pixels import Frame, decode
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.model import Inputs, Model
from weaklink.progress import Reporter
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import Array


class DataOptions(TypedDict, total=False):
    """How to read the data. docs/data.md describes each."""

    classes: str | Path | Sequence[str] | None
    preprocess: str | Path | None
    size: tuple[int, ...] | None
    resize: int | tuple[int, int] | None
    interpolation: str | None
    scale: float | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    channel_order: Literal["rgb", "bgr"] | None
    trust_labels: bool


RANGE_IMAGES = 16
EXPLICIT = ("size", "resize", "interpolation", "scale", "mean", "std", "channel_order")


@dataclass(frozen=True)
class Prepared:
    model: Model
    dataset: Dataset
    frame: Frame
    how: Preprocessing | None
    hashes: list[str]
    labels: Array
    names: list[str]

    @property
    def inputs(self) -> Inputs:
        return inputs_of(self.dataset, self.frame, self.how)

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
            yield decode(dataset.item(0), Frame((3, 0, 0), 0, "")).shape[:-1]


def strata(dataset: Dataset) -> Array:
    """A number per image that is shared within a class, before any mapping to the model's."""
    if dataset.labels is None or isinstance(dataset.labels, np.ndarray):
        return np.zeros(len(dataset), int) if dataset.labels is None else dataset.labels
    return np.unique([folded(label) for label in dataset.labels], return_inverse=True)[1]


def measure(
    model: Model, dataset: Dataset, fields: dict[str, Any], reporter: Reporter
) -> tuple[Frame, Scan, list[Preprocessing | None]]:
    """The input's shape, the images' hashes, and the preprocessings that could apply."""
    found = scan(dataset, frame_of(model), reporter)
    if dataset.model_ready:
        if fields.keys() - {"size"}:
            reporter.warn("Float arrays pass to the model untouched, so preprocessing is ignored.")
        return ready_frame(model, found.sizes), found, [None]
    size = fields.get("size")
    frame = settle_size(frame_of(model), tuple(size) if size else None, found.sizes)
    options = preprocessing.candidates(fields, frame)
    if (resize := options[0].resize) is not None:
        sides = resize if isinstance(resize, tuple) else (resize, resize)
        smaller = np.less(sides, frame.size[:2])
        if len(frame.size) != 2 or (smaller.any() if isinstance(resize, tuple) else smaller.all()):
            raise InputError(f"--resize {by(sides)} does not cover the input of {by(frame.size)}.")
    return frame, found, [*options]


def known_names(model: Model, options: DataOptions) -> list[list[class_names.ClassName]]:
    """The class names that the user gave, and those in the model's metadata."""
    classes = options.get("classes")
    given = [] if classes is None else class_names.from_user(classes, model.any_classes)
    return [given, class_names.from_metadata(model.description.metadata, model.any_classes)]


def index_names(model: Model, options: DataOptions) -> list[str]:
    given, metadata = known_names(model, options)
    return [name.shown for name in given or metadata] or [str(i) for i in range(model.any_classes)]


def readings(model: Model, dataset: Dataset, options: DataOptions) -> list[Reading]:
    labels, count = dataset.labels, model.classes
    if isinstance(labels, np.ndarray):
        if labels.max() >= count:
            row = int(labels.argmax())
            raise InputError(
                f"The label of row {dataset.ids[row]} is {labels[row]}, and the model's classes "
                f"run from 0 to {count - 1}. Give class indices that count from 0."
            )
        return [Reading(labels, index_names(model, options), "as the indices given", trusted=True)]
    assert labels is not None
    return [
        Reading(np.array([x.indices[label] for label in labels]), x.names, x.how, x.guessed)
        for x in mappings(dataset.label_names, count, *known_names(model, options))
    ]


def prepare(
    model: Model, dataset: Dataset, order: Array, options: DataOptions, reporter: Reporter
) -> Prepared:
    """`order` lists the images that may be used to settle what the options leave open."""
    fields, possible = requested(options), readings(model, dataset, options)
    frame, found, candidates = measure(model, dataset, fields, reporter)
    model = model.at_shape(frame.shape)
    how, reading = Calibration(model, dataset, frame, order, reporter).run(
        candidates, possible, "name" in fields, options.get("trust_labels", False)
    )
    if not reading.trusted:
        reporter.note(f"Classes: {reading.how}.")
    return Prepared(model, dataset, frame, how, found.hashes, reading.labels, reading.names)
