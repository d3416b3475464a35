"""Count a mask's values, and how each one lies among its neighbours."""

from collections.abc import Callable

import numpy as np

from weaklink.arrays import Array
from weaklink.data.masks.values import OTHER, distance

# A tally has a row for each value, in rising order. Of the value's pixels:
#   flat    those that equal their four neighbours
#   calm    those that are within CALM of their four neighbours
#   specks  those that look made by blur or noise: see `_are_specks`
TALLY = np.dtype(
    [("value", "i4"), ("pixels", "i8"), ("flat", "i8"), ("calm", "i8"), ("specks", "i8")]
)
CALM = 16
NOISE = 3
# Only colours and 32-bit numbers can be more.
MOST_VALUES = 1 << 16
# (down, right): left, right, above and below.
SIDES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])


def tally_of(mask: Array) -> Array:
    starts, lengths = _runs(mask)
    values, which = np.unique(starts, return_inverse=True)
    rows, columns = edge_pixels(mask)
    own = mask[rows, columns]
    around = neighbours(mask, rows, columns, SIDES)
    gaps = distance(around, own)
    places = np.searchsorted(values, own)

    def counted(on_edges: Array) -> Array:
        return np.bincount(on_edges, minlength=len(values))

    tally = np.zeros(len(values), TALLY)
    tally["value"] = values
    tally["pixels"] = np.bincount(which, lengths)
    tally["flat"] = tally["pixels"] - counted(places)
    tally["calm"] = tally["pixels"] - counted(places[gaps.max(axis=0) > CALM])
    tally["specks"] = counted(places[_are_specks(around, gaps)])
    return tally


def _are_specks(around: Array, gaps: Array) -> Array:
    """A speck differs from both of two opposite neighbours, and is no line on a plain ground."""
    before, after = around[::2], around[1::2]
    stands_alone = (gaps[::2] > 0) & (gaps[1::2] > 0)
    return np.asarray((stands_alone & ((before != after) | (gaps[::2] <= NOISE))).any(axis=0))


def summed(*tallies: Array) -> Array:
    """Beyond MOST_VALUES, the rarest values are counted together as OTHER."""
    rows = np.concatenate([np.empty(0, TALLY), *tallies])
    values, which = np.unique(rows["value"], return_inverse=True)
    total = np.zeros(len(values), TALLY)
    total["value"] = values
    for count in ("pixels", "flat", "calm", "specks"):
        total[count] = np.bincount(which, rows[count])
    if len(total) <= MOST_VALUES:
        return total
    rarest = np.argsort(total["pixels"], kind="stable")[: -MOST_VALUES // 2]
    total["value"][rarest] = OTHER
    return summed(total)


def edge_pixels(mask: Array) -> tuple[Array, Array]:
    """The rows and columns of the pixels that differ from a neighbour."""
    is_edge = np.zeros(mask.shape, bool)
    across = mask[:, 1:] != mask[:, :-1]
    down = mask[1:] != mask[:-1]
    is_edge[:, 1:] = across
    is_edge[:, :-1] |= across
    is_edge[1:] |= down
    is_edge[:-1] |= down
    return np.divmod(np.flatnonzero(is_edge), mask.shape[1])


def neighbours(mask: Array, rows: Array, columns: Array, steps: Array) -> Array:
    """What lies at each step from each pixel: [steps, pixels]. The image's border repeats."""
    height, width = mask.shape
    rows = np.clip(rows + steps[:, :1], 0, height - 1)
    columns = np.clip(columns + steps[:, 1:], 0, width - 1)
    return np.asarray(mask[rows, columns])


def translated(mask: Array, translate: Callable[[Array], Array]) -> Array:
    """`translate` applied to every pixel. It is given each distinct value only once."""
    starts, lengths = _runs(mask)
    values, which = np.unique(starts, return_inverse=True)
    return np.repeat(translate(values)[which], lengths).reshape(mask.shape)


def _runs(mask: Array) -> tuple[Array, Array]:
    """The value and the length of each run of equal pixels. A mask has far fewer runs than pixels."""
    pixels = mask.reshape(-1)
    firsts = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1])
    return pixels[firsts], np.diff(firsts, append=pixels.size)
