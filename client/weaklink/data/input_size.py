"""Settle the shape of the model's input, from the model, the user's options and the images."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from weaklink.data.dataset import Dataset
from weaklink.data.declared import declared_size
from weaklink.data.flat import unflatten
from weaklink.data.inputs import LARGE_PIXELS
from weaklink.data.pixels import Frame, by
from weaklink.errors import InputError, listed
from weaklink.model import Model

Size = tuple[int, ...]
OWN_RESIZE = "the Resize inside the model"


def frame_of(model: Model) -> Frame:
    """The model's input, with free sizes as 0. A flat one is the image that the model makes of it."""
    described = model.description
    if picture := tuple(described.stem.unflattened_shape):
        axis = described.stem.unflattened_channel_axis - 1
        return Frame(picture, axis, described.input_dtype, flat=True)
    shape = list(described.declared_shape)
    axis = described.channel_axis - 1
    if axis < 0 and len(shape) > 2:
        # Tracing found no convolution, so go by the sizes.
        axis = next((i for i in (0, len(shape) - 1) if described.image_shape[i] in (1, 3)), -1)
    if axis < 0 or len(shape) == 1:
        return Frame(tuple(shape), None, described.input_dtype)
    shape[axis] = described.image_shape[axis]
    return Frame(tuple(shape), axis, described.input_dtype)


def matched(model: Model, dataset: Dataset) -> tuple[Dataset, Frame]:
    """The data and the model's input, both flat or neither."""
    frame = frame_of(model)
    first = dataset.item(0)
    if not (isinstance(first, np.ndarray) and first.ndim == 1):
        return dataset, frame
    if frame.flat and first.shape == frame.model_shape:
        return dataset, Frame(first.shape, None, frame.dtype)
    return (unflatten(dataset, frame) if len(frame.size) == 2 else dataset), frame


def settle_size(
    model: Model, frame: Frame, wanted: Size | None, sizes: Counter[Size]
) -> tuple[Frame, str]:
    """Also says how the size is known."""
    size, source = _size(model, frame, wanted, sizes)
    frame = model_size(frame, size)
    if len(frame.size) != 2 and set(sizes) != {frame.size}:
        raise InputError(
            f"The model takes inputs of size {by(frame.size)}, and only 2-D images are resized. "
            f"These are {listed(map(by, sizes), 3)}: resize them first."
        )
    return frame, source


def _size(
    model: Model, frame: Frame, wanted: Size | None, sizes: Counter[Size]
) -> tuple[Size, str]:
    if all(frame.size):
        return wanted or frame.size, "the model's input"
    if wanted:
        return wanted, "your options"
    if len(frame.size) == 2 and (size := declared_size(model)):
        return size, "the model's metadata, imgsz"
    own = next(iter(sizes))
    if (len(sizes) > 1 or math.prod(own) > LARGE_PIXELS) and (size := _own_resize(model, frame)):
        return size, OWN_RESIZE
    if len(sizes) > 1:
        raise InputError(
            f"The model takes images of size {by(frame.size)}, and these differ "
            f"({listed(map(by, sizes), 3)}). Give the size it was trained at, "
            "such as --size 224x224."
        )
    size = tuple(fixed or free for fixed, free in zip(frame.size, own, strict=True))
    return size, "the size that all the images have"


def _own_resize(model: Model, frame: Frame) -> Size | None:
    """The size that the model resizes to, if that is the same for an image of another shape."""
    size = tuple(model.description.stem.resize_to)
    if len(size) != 2 or frame.size != (0, 0):
        return None
    try:
        other = model.at_shape(frame.sized((size[0] + 8, 2 * size[1] + 24)).model_shape)
    except InputError:
        return None
    return size if tuple(other.description.stem.resize_to) == size else None


def model_size(frame: Frame, size: Size) -> Frame:
    """One number stands for every side."""
    size = size * len(frame.size) if len(size) == 1 else size
    if not _matches(frame.size, size):
        raise InputError(
            f"The model takes images of size {by(frame.size)}, not {by(size)}. "
            "Change --size or the preprocessing config to match."
        )
    return frame.sized(size)


def ready_frame(frame: Frame, shapes: Counter[Size]) -> Frame | None:
    """For arrays that fit the model as they are, but for an axis of length one."""
    shape = next(iter(shapes))
    core = tuple(size for size in shape if size != 1)
    options = [shape, frame.sized(core).shape if frame.channels == 1 else ()]
    found = next((option for option in options if _matches(frame.shape, option)), None)
    return None if found is None or len(shapes) > 1 else replace(frame, shape=found)


def _matches(declared: Size, shape: Size) -> bool:
    return len(declared) == len(shape) and all(
        want in (0, given) for want, given in zip(declared, shape, strict=True)
    )
