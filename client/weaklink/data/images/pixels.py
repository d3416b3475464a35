"""The shape of a model's input, and images brought to its number of channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images.image_files import decode_file, upright_values
from weaklink.data.sources.dataset import Loaded

# What `decode` raises. The text says what is wrong with the image.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def by(sizes: Sequence[int]) -> str:
    return "x".join(str(size or "any") for size in sizes)


@dataclass(frozen=True)
class InputFormat:
    """The shape of one model input. Its sizes may be 0, for free, until the data settles them."""

    shape: tuple[int, ...]
    # Within `shape`. None if there is no such axis.
    channel_axis: int | None
    dtype: str
    # The model takes the image as one row, and gives it this shape itself.
    flat: bool = False

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (math.prod(self.shape),) if self.flat else self.shape

    @property
    def takes_floats(self) -> bool:
        return np.dtype(self.dtype).kind == "f"

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(self.shape) if axis != self.channel_axis)

    def sized(self, size: tuple[int, ...]) -> "InputFormat":
        shape = list(size)
        if self.channel_axis is not None:
            shape.insert(self.channel_axis, self.channels)
        return replace(self, shape=tuple(shape))

    def arrange(self, pixels: Array) -> Array:
        """[*size, channels] -> the model's order of axes."""
        axis = self.channel_axis
        return pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis)

    def unarrange(self, image: Array) -> Array:
        axis = self.channel_axis
        return image[..., None] if axis is None else np.moveaxis(image, axis, -1)


def decode(item: Loaded, input_format: InputFormat) -> Array:
    """The stored values, [*size, channels], as uint8, uint16 or floats."""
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
