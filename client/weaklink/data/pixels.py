"""Decode an image, and bring it to the model's size and number of channels."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from weaklink.data.dataset import Item
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import Array

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Frame:
    """The shape of one model input. Its sizes may be 0, for free, until the data settles them."""

    shape: tuple[int, ...]
    # Within `shape`. None if there is no such axis.
    channel_axis: int | None
    dtype: str

    @property
    def channels(self) -> int:
        return 1 if self.channel_axis is None else self.shape[self.channel_axis]

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(n for axis, n in enumerate(self.shape) if axis != self.channel_axis)

    def sized(self, size: tuple[int, ...]) -> "Frame":
        shape = list(size)
        if self.channel_axis is not None:
            shape.insert(self.channel_axis, self.channels)
        return Frame(tuple(shape), self.channel_axis, self.dtype)

    def arrange(self, pixels: Array) -> Array:
        """[*size, channels] -> the model's order of axes."""
        axis = self.channel_axis
        return pixels[..., 0] if axis is None else np.moveaxis(pixels, -1, axis)

    def unarrange(self, image: Array) -> Array:
        axis = self.channel_axis
        return image[..., None] if axis is None else np.moveaxis(image, axis, -1)


def decode(item: Item, frame: Frame) -> Array:
    """[*size, channels] as uint8, or as float32 from 0 to 255 if the image has more bits.

    Raises ValueError or OSError, whose text says what is wrong with the image.
    """
    if isinstance(item, Path):
        with Image.open(item) as image:
            return decode(image, frame)
    pixels = _channels_last(item, frame) if isinstance(item, np.ndarray) else _upright(item, frame)
    if pixels.dtype == np.uint16:
        pixels = pixels.astype(np.float32) / 257
    elif pixels.dtype != np.uint8:
        if pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise ValueError(
                f"its values are {pixels.dtype}, not 8- or 16-bit pixels; scale them as the "
                "model expects and save them as floats in an .npz"
            )
        pixels = pixels.astype(np.uint8)
    if pixels.ndim != len(frame.size) + 1:
        raise ValueError(f"it has {pixels.ndim - 1} axes, and the model takes {len(frame.size)}")
    return _with_channels(pixels, frame.channels)


def _upright(image: Image.Image, frame: Frame) -> Array:
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        return np.asarray(image)[..., None]
    if image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        return values.astype(np.uint16) if 0 <= values.min() <= values.max() < 65536 else values
    if frame.channels not in MODES:
        raise ValueError(f"the model takes {frame.channels} channels; save such images in an .npz")
    # Alpha is dropped, as PyTorch's and Keras's loaders drop it in training.
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.atleast_3d(np.asarray(image.convert(MODES[frame.channels])))


def _channels_last(array: Array, frame: Frame) -> Array:
    if array.ndim == len(frame.size):
        return array[..., None]
    if array.shape == frame.shape:
        return frame.unarrange(array)
    for axis in (-1, 0):
        if array.ndim and array.shape[axis] in (1, 3, 4, frame.channels):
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
        return grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else grey
    raise ValueError(f"it has {given} channels, and the model takes {channels}")


def fit(pixels: Array, size: tuple[int, ...], how: Preprocessing) -> Array:
    """Resize, then crop at the centre."""
    own = pixels.shape[:-1]
    if own == size and how.resize is None:
        return pixels
    if len(size) != 2:
        raise ValueError(f"its size is {list(own)}, and the model takes {list(size)}")
    if isinstance(how.resize, tuple):
        resized = how.resize
    else:
        scale = max(wanted / n for wanted, n in zip(size, own, strict=True))
        scale = max(scale, (how.resize or 0) / min(own))
        resized = (math.floor(own[0] * scale + 1e-6), math.floor(own[1] * scale + 1e-6))
    method = Image.Resampling[how.interpolation.upper()]
    whole = pixels.dtype == np.uint8 and pixels.shape[-1] == 3
    planes = [pixels] if whole else np.moveaxis(pixels, -1, 0)
    pixels = np.dstack(
        [np.asarray(Image.fromarray(x).resize(resized[::-1], method)) for x in planes]
    )
    top, left = (round((n - wanted) / 2) for n, wanted in zip(resized, size, strict=True))
    return pixels[top : top + size[0], left : left + size[1]]
