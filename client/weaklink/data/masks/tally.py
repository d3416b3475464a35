"""Count a mask's values, and how each one lies among its neighbours."""

from collections.abc import Callable

import numpy as np

from weaklink.arrays import Array
from weaklink.data.masks.values import OTHER, distance

# A tally has a row for each value, in rising order. It counts the value's pixels, and these kinds:
#   flat    pixels that equal their four neighbours
#   calm    pixels that are within CALM of their four neighbours
#   specks  pixels that look made by blur or noise: see `_are_specks`
TALLY = np.dtype(
    [("value", "i4"), ("pixels", "i8"), ("flat", "i8"), ("calm", "i8"), ("specks", "i8")]
)
CALM = 16
NOISE = 3
# A tally has at most this many rows. Only colours and 32-bit numbers can need more.
MOST_VALUES = 1 << 16
# These steps, each (down, right), lead to the left, to the right, up and down.
SIDES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])


def tally_of(mask: Array) -> Array:
    """Count each value of one mask, [height, width], as a TALLY."""
    values, which, lengths = _runs(mask)
    rows, columns = edge_pixels(mask)
    on_edge = mask[rows, columns]
    around = neighbours(mask, rows, columns, SIDES)
    gaps = distance(around, on_edge)
    places = np.searchsorted(values, on_edge)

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
    """Mark pixels that differ from two opposite neighbours, and are no line on a plain ground."""
    before = around[::2]
    after = around[1::2]
    stands_alone = (gaps[::2] > 0) & (gaps[1::2] > 0)
    return np.asarray((stands_alone & ((before != after) | (gaps[::2] <= NOISE))).any(axis=0))


def summed(*tallies: Array) -> Array:
    """Add tallies together. Beyond MOST_VALUES, the rarest values are counted together as OTHER."""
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
    """Find the rows and columns of the pixels that differ from a neighbour."""
    is_edge = np.zeros(mask.shape, bool)
    across = mask[:, 1:] != mask[:, :-1]
    down = mask[1:] != mask[:-1]
    is_edge[:, 1:] = across
    is_edge[:, :-1] |= across
    is_edge[1:] |= down
    is_edge[:-1] |= down
    return np.divmod(np.flatnonzero(is_edge), mask.shape[1])


def neighbours(mask: Array, rows: Array, columns: Array, steps: Array) -> Array:
    """Read what lies at each step from each pixel: [steps, pixels]. The image's border repeats."""
    height, width = mask.shape
    rows = np.clip(rows + steps[:, :1], 0, height - 1)
    columns = np.clip(columns + steps[:, 1:], 0, width - 1)
    return np.asarray(mask[rows, columns])


def translated(mask: Array, translate: Callable[[Array], Array]) -> Array:
    """Apply `translate` to every pixel, while giving it each distinct value only once."""
    values, which, lengths = _runs(mask)
    return np.repeat(translate(values)[which], lengths).reshape(mask.shape)


def _runs(mask: Array) -> tuple[Array, Array, Array]:
    """Split a mask into runs of equal pixels, of which it has far fewer than pixels.

    It returns the distinct values, each run's place among them, and each run's length.
    """
    pixels = mask.reshape(-1)
    firsts = np.concatenate([[0], np.flatnonzero(pixels[1:] != pixels[:-1]) + 1])
    values, which = np.unique(pixels[firsts], return_inverse=True)
    return values, which, np.diff(firsts, append=pixels.size)
