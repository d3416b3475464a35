"""Draw boxes and masks on small pictures."""

import colorsys
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from weaklink.arrays import Array

SIDE = 176
GAP = 4
# For the classes from 1 on, in turn, and for a detector's from 0 on. They differ to colour-blind eyes too.
COLOURS = np.array(
    [
        (255, 176, 0),
        (86, 180, 233),
        (0, 200, 140),
        (240, 228, 66),
        (204, 121, 167),
        (255, 94, 30),
        (90, 110, 255),
    ]
)
MASK_STRENGTH = 0.55
# The width of a stripe, in pixels.
STRIPE = 4
Colour = tuple[int, int, int]
# By class.
Palette = dict[int, Colour]


def palette(classes: Iterable[int], is_mask: bool) -> Palette:
    """A different colour for each class of the pictures that are compared. A mask's class 0 has none.

    A class has its usual colour unless a lower class has taken that.
    """
    first = int(is_mask)
    shown = sorted({int(index) for index in classes if index >= first})
    holders: dict[int, int] = {}
    for index in shown:
        holders.setdefault((index - first) % len(COLOURS), index)
    free = (place for place in itertools.count() if place not in holders)
    places = {index: place for place, index in holders.items()}
    return {index: _colour(places[index] if index in places else next(free)) for index in shown}


def _colour(place: int) -> Colour:
    """Past the list, the hues go round by the golden ratio, and are paler than any in it."""
    if place < len(COLOURS):
        red, green, blue = COLOURS[place].tolist()
    else:
        red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb(place * 0.618 % 1, 0.4, 1))
    return red, green, blue


def whole_image(fitted: Image.Image, extent: Array, size: tuple[int, ...]) -> Image.Image:
    """From a model's input, in the proportions of the image's `size`. What a crop cut off is black."""
    left, top, right, bottom = (extent * np.tile(fitted.size, 2)).round().astype(int).tolist()
    height, width = (max(round(SIDE * side / max(size)), 1) for side in size)
    return fitted.crop((left, top, right, bottom)).resize((width, height), Image.Resampling.BICUBIC)


def with_boxes(
    image: Image.Image, boxes: Array, classes: Array, is_confident: Array, colours: Palette
) -> Image.Image:
    """`boxes` are in fractions. Those that are not confident are thin."""
    drawn = image.copy()
    pen = ImageDraw.Draw(drawn)
    for box, index, is_bold in zip(
        boxes * np.tile(image.size, 2), classes, is_confident, strict=True
    ):
        corners = [*np.minimum(box[:2], box[2:]), *np.maximum(box[:2], box[2:])]
        pen.rectangle(corners, outline=colours[index], width=1 + int(is_bold))
    return drawn


def enlarged(image: Image.Image, side: int = SIDE) -> Image.Image:
    """The pixels of a small image stay sharp."""
    is_small = 4 * max(image.size) <= side
    return ImageOps.contain(
        image, (side, side), Image.Resampling.NEAREST if is_small else Image.Resampling.BICUBIC
    )


def outlined(image: Image.Image, box: Sequence[float], side: int = SIDE) -> Image.Image:
    """With a line around a box, which is in fractions."""
    drawn = enlarged(image, side)
    corners = np.array(box) * np.tile(drawn.size, 2)
    for margin, colour in ((7, "black"), (5, "#ff4fd8")):
        around = (corners + np.array([-1, -1, 1, 1]) * margin).clip(0, np.tile(drawn.size, 2) - 1)
        ImageDraw.Draw(drawn).rectangle(around.tolist(), outline=colour, width=margin - 2)
    return drawn


def with_mask(image: Image.Image, pixels: Array, colours: Palette) -> Image.Image:
    """Class 0, which is mostly the background, is left clear. Void, which is -1, is striped."""
    resized = Image.fromarray(pixels.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    classes = np.asarray(resized)
    is_stripe = np.indices(classes.shape).sum(axis=0) % (2 * STRIPE) < STRIPE
    tints = np.repeat(255 * is_stripe[..., None], 3, axis=2)
    for index, colour in colours.items():
        tints[classes == index] = colour
    # A region's edge has the plain colour, which the image under it would change.
    is_edge = ndimage.maximum_filter(classes, 3) != ndimage.minimum_filter(classes, 3)
    strength = np.where(is_edge & (classes > 0), 1, MASK_STRENGTH)[..., None]
    tinted = (1 - strength) * np.asarray(image) + strength * tints
    return Image.fromarray(
        np.where(classes[..., None] != 0, tinted, np.asarray(image)).astype(np.uint8)
    )


def beside(first: Image.Image, second: Image.Image) -> Image.Image:
    both = Image.new("RGB", (first.width + GAP + second.width, first.height), "white")
    both.paste(first)
    both.paste(second, (first.width + GAP, 0))
    return both
