"""Describe the shape of a model's input, and bring images to its number of channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images.image_files import decode_file, upright_values
from weaklink.data.sources.dataset import Loaded

# `decode` raises these, with a text that says what is wrong with the image.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError)
# These are the weights of red, green and blue in a grey level.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def by(sizes: Sequence[int]) -> str:
    """Write sizes as "224x224". A size of 0 is free, and is written as "any"."""
    return "x".join(str(size or "any") for size in sizes)


@dataclass(frozen=True)
class InputFormat:
    """This describes one input of a model. A size is 0, for free, until the data settles it."""

    shape: tuple[int, ...]
    # This indexes `shape`. It is None if the input has no axis of channels.
    channel_axis: int | None
    dtype: str
    # The model takes the image as one row, and gives it this shape itself.
    flat: bool = False

    @property
    def model_shape(self) -> tuple[int, ...]:
        """Give the shape in which one image is sent to the model."""
        return (math.prod(self.shape),) if self.flat else self.shape

    @property
    def takes_floats(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def size(self) -> tuple[int, ...]:
        """Give the lengths of the spatial axes, such as the height and the width."""
        return tuple(n for axis, n in enumerate(self.shape) if axis != self.channel_axis)

    def sized(self, size: tuple[int, ...]) -> "InputFormat":
        """Make the same format with other lengths of the spatial axes."""
        shape = list(size)
        if self.channel_axis is not None:
            shape.insert(self.channel_axis, self.channels)
        return replace(self, shape=tuple(shape))

    def arrange(self, pixels: Array) -> Array:
        """Put the axes of [*size, channels] in the model's order."""
        axis = self.channel_axis
        return pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis)

    def unarrange(self, image: Array) -> Array:
        """Put the axes of one model input in the order [*size, channels]."""
        axis = self.channel_axis
        return image[..., None] if axis is None else np.moveaxis(image, axis, -1)


def decode(item: Loaded, input_format: InputFormat) -> Array:
    """Decode an image to the values that it stores: [*size, channels] of uint8, uint16 or floats."""
    if isinstance(item, bytes):
        pixels = decode_file(item, input_format.channels, len(input_format.size))
    elif isinstance(item, Image.Image):
        pixels = upright_values(item.copy(), input_format.channels)
    else:
        pixels = _channels_last(item, input_format)
    if pixels.dtype.kind != "f" and pixels.dtype not in (np.uint8, np.uint16):
        if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise ValueError(
                f"its values are {pixels.dtype}, not uint8 or uint16; save them as one of those, "
                "or scale them as the model expects and save them as floats in an .npz"
            )
        pixels = pixels.astype(np.uint8)
    if pixels.ndim != len(input_format.size) + 1:
        raise ValueError(
            f"it has {pixels.ndim - 1} axes, and the model takes {len(input_format.size)}"
        )
    return _with_channels(pixels, input_format.channels)


def _channels_last(array: Array, input_format: InputFormat) -> Array:
    if array.ndim == len(input_format.size):
        return array[..., None]
    if array.shape == input_format.shape:
        return input_format.unarrange(array)
    for axis in (-1, 0):
        if array.ndim and array.shape[axis] in (1, 3, 4, input_format.channels):
            return np.moveaxis(array, axis, -1)
    raise ValueError(f"no axis of its shape {list(array.shape)} looks like channels")


def _with_channels(pixels: Array, channels: int) -> Array:
    given = pixels.shape[-1]
    if given == channels or (given, channels) == (4, 3):
        return pixels[..., :channels]
    if (given, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if given in (3, 4) and channels == 1:
        grey: Array = pixels[..., :3] @ LUMA[:, None]
        return grey if pixels.dtype.kind == "f" else grey.round().astype(pixels.dtype)
    raise ValueError(f"it has {given} channels, and the model takes {channels}")
