"""Settle the shape of the model's input, from the model, the user's options and the images."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weaklink.data.images.flat import unflatten
from weaklink.data.images.geometry import proportional_size, require_fitting
from weaklink.data.images.pixels import InputFormat, by
from weaklink.data.schema import Proportional
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError, NeedsShapeError
from weaklink.model import Model, at_shape
from weaklink.subject.declared import declared_size
from weaklink.subject.precedence import EARLIER_RUN, Stated
from weaklink.subject.spec import MODELS_INPUT, YOUR_OPTIONS, Origin
from weaklink.wording import listed

Size = tuple[int, ...]
# Images above this size are not sent whole to a model that would shrink them anyway.
LARGE_PIXELS = 4_000_000
OWN_RESIZE = Origin(source="file", reason="the Resize inside the model")
METADATA = Origin(source="file", reason="the model's metadata, imgsz")
FROM_CONFIG = Origin(source="option", reason="what your config makes of the images")
IMAGES_SIZE = Origin(source="evidence", reason="the size that all the images have")


def input_format_of(model: Model) -> InputFormat:
    """Describes the model's input, with 0 for a free size.

    An input that is one flat row is described as the image that the model makes of it.
    """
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
    """Returns the data and the model's input in the same form: both as flat rows, or both as images."""
    input_format = input_format_of(model)
    first = dataset.item(0)
    if not (isinstance(first, np.ndarray) and first.ndim == 1):
        return dataset, input_format
    if input_format.flat and first.shape == input_format.model_shape:
        return dataset, InputFormat(first.shape, None, input_format.dtype)
    return (
        unflatten(dataset, input_format) if len(input_format.size) == 2 else dataset
    ), input_format


def settled_format(model: Model, input_format: InputFormat | None = None) -> InputFormat:
    """Describes the model's input, with its free sizes as the model was last measured."""
    input_format = input_format or input_format_of(model)
    return (
        input_format if input_format.flat else replace(input_format, shape=model.info.image_shape)
    )


def matched_at_shape(model: Model, dataset: Dataset) -> tuple[Dataset, InputFormat]:
    dataset, input_format = matched(model, dataset)
    return dataset, settled_format(model, input_format)


def stated_size(
    model: Model, input_format: InputFormat, stated: Stated
) -> tuple[Size, Origin] | None:
    """Finds the size that an option, an earlier run or the model's file gives, if any does."""
    wanted = tuple(stated.preprocessing.get("size", ()))
    is_fixed = all(input_format.size)
    if stated.earlier:
        shape = input_format.shape if is_fixed else stated.earlier.spec.input_shape.value
        recorded = replace(input_format, shape=shape).size
        is_other = wanted and _on_every_side(wanted, input_format) != recorded
        if is_other and stated.is_bound_to_earlier:
            raise InputError(
                f"The audit read the model at {by(recorded)}, and your options say {by(wanted)}. "
                "Leave out the size, or --audit."
            )
        return recorded, EARLIER_RUN
    if is_fixed:
        return wanted or input_format.size, MODELS_INPUT
    if wanted:
        return wanted, YOUR_OPTIONS
    if len(input_format.size) == 2 and (size := declared_size(model)):
        return size, METADATA
    return None


def at_stated_size(model: Model, stated: Stated) -> tuple[Model, InputFormat, Origin]:
    """Settles the size where there is no image to show it. Raises NeedsShapeError if nothing does."""
    input_format = input_format_of(model)
    if not (found := stated_size(model, input_format, stated)):
        raise NeedsShapeError(
            "The model takes images of any size, and this needs the one it was trained at."
        )
    size, origin = found
    input_format = model_size(input_format, size)
    return at_shape(model, input_format.model_shape), input_format, origin


def settle_size(
    model: Model, input_format: InputFormat, stated: Stated, sizes: Counter[Size]
) -> tuple[InputFormat, Origin]:
    """Settles the size of the model's input. `sizes` counts the images of each size."""
    found = stated_size(model, input_format, stated)
    rule = stated.preprocessing.get("resize")
    if isinstance(rule, Proportional) and len(input_format.size) == 2:
        if found is None or found[1] == METADATA:
            # A free side is the largest among the resized images, as transformers pads a batch.
            largest = np.max([proportional_size(own, rule) for own in sizes], axis=0).tolist()
            found = _with_free_sides(input_format, largest), FROM_CONFIG
        input_format = model_size(input_format, found[0])
        for own in sizes:
            require_fitting(own, input_format.size, rule, stated.preprocessing.get("pad", False))
        return input_format, found[1]
    size, origin = found or _size_of_images(model, input_format, sizes)
    input_format = model_size(input_format, size)
    require_resizable(input_format, sizes)
    return input_format, origin


def require_resizable(input_format: InputFormat, sizes: Counter[Size]) -> None:
    if len(input_format.size) != 2 and set(sizes) != {input_format.size}:
        raise InputError(
            f"The model takes inputs of size {by(input_format.size)}, and only 2-D images are resized. "
            f"These are {listed(map(by, sizes), 3)}: resize them first."
        )


def _size_of_images(
    model: Model, input_format: InputFormat, sizes: Counter[Size]
) -> tuple[Size, Origin]:
    first = next(iter(sizes))
    is_unsuitable = len(sizes) > 1 or math.prod(first) > LARGE_PIXELS
    if is_unsuitable and (size := _own_resize(model, input_format)):
        return size, OWN_RESIZE
    if len(sizes) > 1:
        raise InputError(
            "The model leaves the size of its input free, and the sizes of these images differ "
            f"({listed(map(by, sizes), 3)}). Give the size it was trained at, "
            "such as --size 224x224."
        )
    return _with_free_sides(input_format, first), IMAGES_SIZE


def _with_free_sides(input_format: InputFormat, sides: Sequence[int]) -> Size:
    return tuple(fixed or free for fixed, free in zip(input_format.size, sides, strict=True))


def _on_every_side(size: Size, input_format: InputFormat) -> Size:
    """Expands a size that is one number to that number on every side."""
    return size * len(input_format.size) if len(size) == 1 else size


def _own_resize(model: Model, input_format: InputFormat) -> Size | None:
    """Finds the size that the model resizes to, if it does so whatever the image's shape."""
    size = tuple(model.info.stem.resize_to)
    if len(size) != 2 or input_format.size != (0, 0):
        return None
    try:
        other = at_shape(model, input_format.sized((size[0] + 8, 2 * size[1] + 24)).model_shape)
    except InputError:
        return None
    return size if tuple(other.info.stem.resize_to) == size else None


def model_size(input_format: InputFormat, size: Size) -> InputFormat:
    """Gives the input this size. Raises InputError if the model cannot take it."""
    size = _on_every_side(size, input_format)
    if not _matches(input_format.size, size):
        raise InputError(
            f"The model takes images of size {by(input_format.size)}, not {by(size)}. "
            "Change --size or the preprocessing config to match."
        )
    return input_format.sized(size)


def ready_input_format(input_format: InputFormat, shapes: Counter[Size]) -> InputFormat | None:
    """Describes the input for arrays that fit the model as they are, or gives None.

    The arrays may lack an axis of length one.
    """
    shape = next(iter(shapes))
    core = tuple(size for size in shape if size != 1)
    options = [shape, input_format.sized(core).shape if input_format.channels == 1 else ()]
    found = next((option for option in options if _matches(input_format.shape, option)), None)
    return None if found is None or len(shapes) > 1 else replace(input_format, shape=found)


def _matches(declared: Size, shape: Size) -> bool:
    return len(declared) == len(shape) and all(
        want in (0, given) for want, given in zip(declared, shape, strict=True)
    )
