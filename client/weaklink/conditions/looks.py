"""Measure how each image looks as a whole: how bright it is, how sharp, and so on."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions.changed import Rows, as_pixels, levels_of
from weaklink.conditions.pixels import luminance
from weaklink.subject.prepared import Prepared

JPEG_BLOCK = 8
# Blocks that resizing leaves smaller than this many pixels cannot be seen.
SMALLEST_BLOCK = 2.5
# An image with fewer pixels on a side has no look to measure.
SMALLEST_SIDE = 4
# Levels and colours are measured on about this many pixels along each side.
SAMPLED_SIDE = 48
# Images are measured together until they hold this many pixels.
BATCH_PIXELS = 1 << 18
# The shadows and the highlights are the levels beyond which this share of an image lies.
END_SHARE = 0.02


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the model's input."""

    # The left, top, right and bottom of the part of the input that is not padding, in pixels.
    box: tuple[int, int, int, int]
    # These are for the rows and then the columns: where the stored image starts, counted from that
    # part's corner, and how many of the input's pixels one stored pixel becomes.
    origin: tuple[float, float]
    scale: tuple[float, float]

    @classmethod
    def of(cls, data: Prepared, row: int) -> "Placement":
        sides = np.tile(data.input_format.size[::-1], 2)
        whole = np.round(data.extent(row) * sides).astype(int)
        seen = whole.clip(0, sides)
        if min(seen[2:] - seen[:2]) < SMALLEST_SIDE:
            seen = sides * [0, 0, 1, 1]
        origin = (whole - seen)[1::-1]
        scale = (whole[2:] - whole[:2])[::-1] / data.scan.image_sizes[row][:2]
        return cls(tuple(seen.tolist()), tuple(origin.tolist()), tuple(scale.tolist()))

    def inside(self, levels: Array) -> Array:
        """Gives a view of some images without their padding."""
        left, top, right, bottom = self.box
        return levels[:, top:bottom, left:right]


class Pictures:
    """Images that have one placement, without their padding: [images, height, width, channels]."""

    def __init__(self, levels: Array, placement: Placement) -> None:
        self.levels = placement.inside(levels)
        self.placement = placement

    @cached_property
    def grey(self) -> Array:
        return luminance(self.levels)

    @cached_property
    def sample(self) -> Array:
        """Some of each image's pixels: [images, pixels, channels]."""
        step = max(min(self.levels.shape[1:3]) // SAMPLED_SIDE, 1)
        pixels = self.levels[:, ::step, ::step].astype(np.float32)
        return pixels.reshape(len(pixels), -1, pixels.shape[-1])

    @cached_property
    def sorted_greys(self) -> Array:
        return np.sort(luminance(self.sample), axis=1)

    @cached_property
    def mean_colour(self) -> Array:
        """Each channel's mean: [channels, images]."""
        return np.asarray(np.einsum("ipc->ci", self.sample) / self.sample.shape[1])


@dataclass(frozen=True)
class Look:
    name: str
    # These describe the images at its two ends.
    low: str
    high: str
    # It gives a number for each image.
    measure: Callable[[Pictures], Array]
    needs_colour: bool = False


def _brightness(pictures: Pictures) -> Array:
    return np.asarray(pictures.sorted_greys.mean(axis=1))


def _contrast(pictures: Pictures) -> Array:
    return np.asarray(pictures.sorted_greys.std(axis=1))


def _shadows(pictures: Pictures) -> Array:
    greys = pictures.sorted_greys
    return greys[:, int(END_SHARE * greys.shape[1])]


def _highlights(pictures: Pictures) -> Array:
    greys = pictures.sorted_greys
    return greys[:, -1 - int(END_SHARE * greys.shape[1])]


def _blueness(pictures: Pictures) -> Array:
    red, _, blue = pictures.mean_colour
    return np.asarray(blue - red)


def _greenness(pictures: Pictures) -> Array:
    red, green, blue = pictures.mean_colour
    return np.asarray(green - (red + blue) / 2)


def _saturation(pictures: Pictures) -> Array:
    grey = luminance(pictures.sample)
    spread = np.abs(pictures.sample[..., 0] - grey) + np.abs(pictures.sample[..., 2] - grey)
    return np.asarray(spread.mean(axis=1) / (_brightness(pictures) + 1))


def _sharpness(pictures: Pictures) -> Array:
    bends = sum(np.abs(np.diff(pictures.grey, 2, axis)).mean(axis=(1, 2)) for axis in (1, 2))
    return np.asarray(bends / (_contrast(pictures) + 1))


def _noise(pictures: Pictures) -> Array:
    """Edges are few, so the median of the finest diagonal detail is mostly noise."""
    grey = pictures.grey
    across = grey[:, :, :-1:2] - grey[:, :, 1::2]
    detail = np.abs(across[:, :-1:2] - across[:, 1::2]).reshape(len(grey), -1)
    return np.sort(detail, axis=1)[:, detail.shape[1] // 2]


def _blocks(pictures: Pictures) -> Array:
    """Compares the steps at the borders of JPEG's blocks with the steps a little way inside them.

    The blocks are those of the stored image, wherever resizing has put them.
    """
    at_borders = np.zeros(len(pictures.grey))
    inside = np.zeros(len(pictures.grey))
    placement = pictures.placement
    for axis, origin, scale in zip((1, 2), placement.origin, placement.scale, strict=True):
        block = JPEG_BLOCK * scale
        steps = np.abs(np.diff(pictures.grey, axis=axis)).mean(axis=3 - axis)
        # The step at a place lies between that pixel and the next.
        borders = np.arange(origin % block - 1, steps.shape[1], block)
        borders = borders[(borders >= block / 2) & (borders + block / 2 <= steps.shape[1] - 1)]
        if block >= SMALLEST_BLOCK and len(borders):
            aside = max(block / 4, min(block / 2, 2))
            at_borders += _mean_at(steps, borders)
            inside += _mean_at(steps, np.concatenate([borders - aside, borders + aside]))
    return np.asarray((at_borders + 0.2) / (inside + 0.2))


def _mean_at(values: Array, places: Array) -> Array:
    """Averages each row of values over some places, which may lie between its columns."""
    before = np.floor(places).astype(int)
    after = np.ceil(places).astype(int)
    share = places - before
    return np.asarray((values[:, before] * (1 - share) + values[:, after] * share).mean(axis=1))


LOOKS = {
    look.name: look
    for look in (
        Look("brightness", "dark", "bright", _brightness),
        Look("contrast", "low-contrast", "high-contrast", _contrast),
        Look("blueness", "reddish", "bluish", _blueness, needs_colour=True),
        Look("greenness", "purplish", "greenish", _greenness, needs_colour=True),
        Look("saturation", "greyish", "vivid", _saturation, needs_colour=True),
        Look("sharpness", "blurred", "sharp", _sharpness),
        Look("noise", "smooth", "noisy", _noise),
        Look("blocks", "uncompressed", "heavily compressed", _blocks),
    )
}
# These two depend less than the mean does on what an image shows, but people do not sort by them.
MEASURES = LOOKS | {
    "shadows": Look("shadows", "deep", "hazy", _shadows),
    "highlights": Look("highlights", "dim", "glaring", _highlights),
}


def measurable(data: Prepared) -> list[str]:
    """Names the measures that the images have. There are none unless they are flat pictures."""
    size = data.input_format.size
    if as_pixels(data).preprocessing is None or len(size) != 2 or min(size) < SMALLEST_SIDE:
        return []
    has_colour = data.input_format.channels == 3
    return [name for name, look in MEASURES.items() if has_colour or not look.needs_colour]


class ImageLooks:
    """It measures the data's images as they are asked for, each at most once."""

    def __init__(self, data: Prepared) -> None:
        self.data = as_pixels(data)
        self._values = {name: np.zeros(len(data.dataset)) for name in measurable(data)}
        self._is_known = np.zeros(len(data.dataset), bool)
        self._placements: dict[tuple[int, ...], Placement] = {}

    def of(self, rows: Rows, names: Iterable[str] = LOOKS) -> dict[str, Array]:
        """Gives a number for each of these images, for each named measure that the images have."""
        rows = np.asarray(rows, int)
        if self._values:
            self._measure(np.unique(rows[~self._is_known[rows]]))
        return {name: self._values[name][rows] for name in names if name in self._values}

    def placement(self, row: int) -> Placement:
        size = self.data.scan.image_sizes[row]
        if size not in self._placements:
            self._placements[size] = Placement.of(self.data, row)
        return self._placements[size]

    def _measure(self, rows: Array) -> None:
        by_placement = defaultdict(list)
        for row in rows.tolist():
            by_placement[self.placement(row)].append(row)
        batch = max(BATCH_PIXELS // int(np.prod(self.data.input_format.size)), 1)
        for placement, alike in by_placement.items():
            for start in range(0, len(alike), batch):
                some = alike[start : start + batch]
                pictures = Pictures(levels_of(self.data, some), placement)
                for name, values in self._values.items():
                    values[some] = MEASURES[name].measure(pictures)
        self._is_known[rows] = True
