"""Write what a mask's pixel holds as one whole number, which is called its *value*.

A number, a grey level and a palette's index are their own values. A colour is COLOUR + 0xRRGGBB,
unless it is a grey. A pixel that cannot be seen is TRANSPARENT.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.wording import listed

COLOUR = 1 << 24
TRANSPARENT = 1 << 25
# This stands for the rarest values together, where there are too many to count.
OTHER = TRANSPARENT + 1
WORDS = {TRANSPARENT: "transparent", OTHER: "other"}
WHITE = 255


def is_colour(value: int) -> bool:
    return COLOUR <= value < TRANSPARENT


def colour_values(pixels: Array) -> Array:
    """Turn red, green and blue into values: [..., 3] -> [...]."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    is_grey = (red == green) & (green == blue)
    if is_grey.all():
        return np.asarray(red)
    colours: Array = COLOUR | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.where(is_grey, red, colours)


def colour_value(rgb: Iterable[int]) -> int:
    """Give the value of one colour."""
    return int(colour_values(np.array(list(rgb))))


def channels(values: Array) -> Array:
    """Turn values into red, green and blue: [...] -> [..., 3]. A number is repeated, as a grey."""
    column = np.asarray(values, np.int32)[..., None]
    is_coloured = (column >= COLOUR) & (column < TRANSPARENT)
    return np.where(is_coloured, column >> np.array([16, 8, 0], np.int32) & 255, column)


def distance(first: Array, second: Array) -> Array:
    """Measure how far apart values look: by the largest difference in red, green or blue."""
    return np.asarray(np.abs(channels(first) - channels(second)).max(axis=-1))


def spelled(value: int) -> str:
    """Write a value as a user types it."""
    return f"#{value - COLOUR:06x}" if is_colour(value) else WORDS.get(value, str(value))


def listed_values(values: Sequence[int]) -> str:
    """Put values into words, such as "the values 1, 2, 3"."""
    noun = "colour" if any(map(is_colour, values)) else "value"
    plural = "" if len(values) == 1 else "s"
    return f"the {noun}{plural} {listed(map(spelled, values), 12)}"
