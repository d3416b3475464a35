"""Measure how each image looks as a whole: how bright it is, how sharp, and so on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions.changed import Rows, levels_of
from weaklink.conditions.pixels import luminance
from weaklink.subject.prepared import Prepared

JPEG_BLOCK = 8
# An image with fewer pixels on a side has no look to measure.
SMALLEST_SIDE = 4


@dataclass(frozen=True)
class Look:
    name: str
    # These describe the images at its two ends.
    low: str
    high: str
    # It takes one image's levels, [height, width, channels], and its grey levels, [height, width].
    measure: Callable[[Array, Array], float]
    needs_colour: bool = False


def _blueness(levels: Array, grey: Array) -> float:
    return float(levels[..., 2].mean() - levels[..., 0].mean())


def _greenness(levels: Array, grey: Array) -> float:
    return float(levels[..., 1].mean() - (levels[..., 0].mean() + levels[..., 2].mean()) / 2)


def _saturation(levels: Array, grey: Array) -> float:
    spread = np.abs(levels[..., 0] - grey).mean() + np.abs(levels[..., 2] - grey).mean()
    return float(spread / (grey.mean() + 1))


def _sharpness(levels: Array, grey: Array) -> float:
    bends = sum(np.abs(np.diff(grey, 2, axis)).mean() for axis in (0, 1))
    return float(bends / (grey.std() + 1))


def _noise(levels: Array, grey: Array) -> float:
    """Edges are few, so the median of the finest diagonal detail is mostly noise."""
    return float(np.median(np.abs(np.diff(np.diff(grey, axis=0), axis=1)[::2, ::2])))


def _blocks(levels: Array, grey: Array) -> float:
    """Compares the steps between JPEG's blocks with all the steps between pixels."""
    steps = [np.abs(np.diff(grey, axis=axis)).mean(axis=1 - axis) for axis in (0, 1)]
    at_borders = np.concatenate([step[JPEG_BLOCK - 1 :: JPEG_BLOCK] for step in steps])
    if not len(at_borders):
        return 1.0
    return float((at_borders.mean() + 0.1) / (np.concatenate(steps).mean() + 0.1))


LOOKS = {
    look.name: look
    for look in (
        Look("brightness", "dark", "bright", lambda _, grey: float(grey.mean())),
        Look("contrast", "low-contrast", "high-contrast", lambda _, grey: float(grey.std())),
        Look("blueness", "reddish", "bluish", _blueness, needs_colour=True),
        Look("greenness", "purplish", "greenish", _greenness, needs_colour=True),
        Look("saturation", "greyish", "vivid", _saturation, needs_colour=True),
        Look("sharpness", "blurred", "sharp", _sharpness),
        Look("noise", "smooth", "noisy", _noise),
        Look("blocks", "uncompressed", "heavily compressed", _blocks),
    )
}


def measure_looks(data: Prepared, rows: Rows) -> dict[str, Array]:
    """Gives each look's number for each of these images. It is empty if they are not flat pictures."""
    size = data.input_format.size
    if data.preprocessing is None or len(size) != 2 or min(size) < SMALLEST_SIDE:
        return {}
    has_colour = data.input_format.channels == 3
    looks = [look for look in LOOKS.values() if has_colour or not look.needs_colour]
    values = np.zeros((len(looks), len(rows)))
    for place, row in enumerate(rows):
        levels = _without_padding(levels_of(data, [row])[0], data.extent(row))
        grey = luminance(levels)
        values[:, place] = [look.measure(levels, grey) for look in looks]
    return {look.name: by_image for look, by_image in zip(looks, values, strict=True)}


def _without_padding(levels: Array, extent: Array) -> Array:
    sides = np.tile(levels.shape[1::-1], 2)
    left, top, right, bottom = np.round(extent.clip(0, 1) * sides).astype(int)
    inside = levels[top:bottom, left:right]
    return inside if min(inside.shape[:2]) >= SMALLEST_SIDE else levels
