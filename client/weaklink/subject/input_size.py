"""Settle the shape of the model's input, from the model, the user's options and the images."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from weaklink.data.images.flat import unflatten
from weaklink.data.images.geometry import proportional_size, require_fitting
from weaklink.data.images.pixels import InputFormat, by
from weaklink.data.schema import Proportional
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError
from weaklink.model import Model, at_shape
from weaklink.subject.declared import declared_size
from weaklink.wording import listed

Size = tuple[int, ...]
# Images above this size are not sent whole to a model that would shrink them anyway.
LARGE_PIXELS = 4_000_000
OWN_RESIZE = "the Resize inside the model"


def input_format_of(model: Model) -> InputFormat:
    """The model's input, with free sizes as 0. A flat one is the image that the model makes of it."""
    info = model.info
    if picture := tuple(info.stem.unflattened_shape):
        axis = info.stem.unflattened_channel_axis - 1
        return InputFormat(picture, axis, info.input_dtype, flat=True)
    shape = list(info.declared_shape)
    axis = info.channel_axis - 1
    if axis < 0 and len(shape) > 2:
        # Tracing found no convolution, so go by the sizes.
        axis = next((i for i in (0, len(shape) - 1) if info.image_shape[i] in (1, 3)), -1)
    if axis < 0 or len(shape) == 1:
        return InputFormat(tuple(shape), None, info.input_dtype)
    shape[axis] = info.image_shape[axis]
    return InputFormat(tuple(shape), axis, info.input_dtype)


def matched(model: Model, dataset: Dataset) -> tuple[Dataset, InputFormat]:
    """The data and the model's input, both flat or neither."""
    input_format = input_format_of(model)
    first = dataset.item(0)
    if not (isinstance(first, np.ndarray) and first.ndim == 1):
        return dataset, input_format
    if input_format.flat and first.shape == input_format.model_shape:
        return dataset, InputFormat(first.shape, None, input_format.dtype)
    return (
        unflatten(dataset, input_format) if len(input_format.size) == 2 else dataset
    ), input_format


def settle_size(
    model: Model, input_format: InputFormat, given: Mapping[str, Any], sizes: Counter[Size]
) -> tuple[InputFormat, str]:
    """Also says how the size is known. `given` is what the user's options settle."""
    wanted = tuple(given["size"]) if given.get("size") else None
    rule = given.get("resize")
    if isinstance(rule, Proportional) and len(input_format.size) == 2:
        return _proportional(input_format, wanted, rule, given.get("pad", False), sizes)
    size, source = _size(model, input_format, wanted, sizes)
    input_format = model_size(input_format, size)
    if len(input_format.size) != 2 and set(sizes) != {input_format.size}:
        raise InputError(
            f"The model takes inputs of size {by(input_format.size)}, and only 2-D images are resized. "
            f"These are {listed(map(by, sizes), 3)}: resize them first."
        )
    return input_format, source


def _proportional(
    input_format: InputFormat,
    wanted: Size | None,
    rule: Proportional,
    pads: bool,
    sizes: Counter[Size],
) -> tuple[InputFormat, str]:
    """A free side is the largest among the resized images, as transformers pads a batch."""
    largest = np.max([proportional_size(own, rule) for own in sizes], axis=0).tolist()
    if all(input_format.size):
        source = "the model's input"
    else:
        source = "your options" if wanted else "what your config makes of the images"
    size = tuple(fixed or free for fixed, free in zip(input_format.size, largest, strict=True))
    input_format = model_size(input_format, wanted or size)
    for own in sizes:
        require_fitting(own, input_format.size, rule, pads)
    return input_format, source


def _size(
    model: Model, input_format: InputFormat, wanted: Size | None, sizes: Counter[Size]
) -> tuple[Size, str]:
    if all(input_format.size):
        return wanted or input_format.size, "the model's input"
    if wanted:
        return wanted, "your options"
    if len(input_format.size) == 2 and (size := declared_size(model)):
        return size, "the model's metadata, imgsz"
    own = next(iter(sizes))
    if (len(sizes) > 1 or math.prod(own) > LARGE_PIXELS) and (
        size := _own_resize(model, input_format)
    ):
        return size, OWN_RESIZE
    if len(sizes) > 1:
        raise InputError(
            "The model leaves the size of its input free, and the sizes of these images differ "
            f"({listed(map(by, sizes), 3)}). Give the size it was trained at, "
            "such as --size 224x224."
        )
    size = tuple(fixed or free for fixed, free in zip(input_format.size, own, strict=True))
    return size, "the size that all the images have"


def _own_resize(model: Model, input_format: InputFormat) -> Size | None:
    """The size that the model resizes to, if that is the same for an image of another shape."""
    size = tuple(model.info.stem.resize_to)
    if len(size) != 2 or input_format.size != (0, 0):
        return None
    try:
        other = at_shape(model, input_format.sized((size[0] + 8, 2 * size[1] + 24)).model_shape)
    except InputError:
        return None
    return size if tuple(other.info.stem.resize_to) == size else None


def model_size(input_format: InputFormat, size: Size) -> InputFormat:
    """One number stands for every side."""
    size = size * len(input_format.size) if len(size) == 1 else size
    if not _matches(input_format.size, size):
        raise InputError(
            f"The model takes images of size {by(input_format.size)}, not {by(size)}. "
            "Change --size or the preprocessing config to match."
        )
    return input_format.sized(size)


def ready_input_format(input_format: InputFormat, shapes: Counter[Size]) -> InputFormat | None:
    """For arrays that fit the model as they are, but for an axis of length one."""
    shape = next(iter(shapes))
    core = tuple(size for size in shape if size != 1)
    options = [shape, input_format.sized(core).shape if input_format.channels == 1 else ()]
    found = next((option for option in options if _matches(input_format.shape, option)), None)
    return None if found is None or len(shapes) > 1 else replace(input_format, shape=found)


def _matches(declared: Size, shape: Size) -> bool:
    return len(declared) == len(shape) and all(
        want in (0, given) for want, given in zip(declared, shape, strict=True)
    )
