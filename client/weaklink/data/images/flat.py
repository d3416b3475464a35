"""Images that were saved as rows of numbers, for a model that takes 2-D images."""

import math
from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.pixels import InputFormat
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError

EXAMINED_IMAGES = 32
# The wrong order of axes must make the images this much rougher.
CLEAR_RATIO = 1.1


def unflatten(dataset: Dataset, input_format: InputFormat) -> Dataset:
    """Give each row of the data the shape of one image."""
    size, channels = _shape(np.asarray(dataset.item(0)).size, input_format)
    planar = channels > 1 and _is_planar(dataset, size, channels)

    def item(row: int) -> Array:
        pixels = _picture(np.asarray(dataset.item(row)), size, channels, planar)
        return input_format.arrange(pixels) if channels == input_format.channels else pixels

    return replace(dataset, item=item)


def _shape(count: int, input_format: InputFormat) -> tuple[tuple[int, ...], int]:
    """Find a size and a number of channels that hold `count` values: the model's, or a square."""
    options = (input_format.channels, 1, 3)
    shapes = [(input_format.size, channels) for channels in options]
    shapes += [((math.isqrt(count // channels),) * 2, channels) for channels in options]
    for size, channels in shapes:
        if math.prod(size) * channels == count:
            return size, channels
    raise InputError(
        f"Each image is a flat row of {count:,} values, which is not the size of the model's "
        "input. Reshape the array to [images, height, width] or [images, height, width, 3]."
    )


def _picture(row: Array, size: tuple[int, ...], channels: int, planar: bool) -> Array:
    if planar:
        return np.moveaxis(row.reshape(channels, *size), 0, -1)
    return row.reshape(*size, channels)


def _is_planar(dataset: Dataset, size: tuple[int, ...], channels: int) -> bool:
    """Tell whether a row holds one whole channel after another.

    The right order of the axes gives smoother images.
    """
    rows = [np.asarray(dataset.item(row), float) for row in range(len(dataset))[:EXAMINED_IMAGES]]

    def roughness(planar: bool) -> float:
        images = np.stack([_picture(row, size, channels, planar) for row in rows])
        images -= images.mean(axis=(1, 2), keepdims=True)
        return sum(float(np.mean(np.diff(images, axis=axis) ** 2)) for axis in (1, 2, 3))

    planes = roughness(True)
    interleaved = roughness(False)
    if max(planes, interleaved) <= CLEAR_RATIO * min(planes, interleaved):
        raise InputError(
            "Each image is a flat row, and nothing shows whether its channels come first or last. "
            f"Reshape the array to [images, {size[0]}, {size[1]}, {channels}]."
        )
    return planes < interleaved
