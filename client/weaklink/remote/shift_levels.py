"""Order channels by their shifts, in a way that the sweep's rounding cannot change.

A flip is exact, but a shift's last digits depend on the batches, and on the rewrites that tuning
happened to find faster. Two channels that do the same, or nothing, would be ordered by that noise.
So shifts are compared only by their *level*: their step on a logarithmic scale. Like a near tie, a
shift that lies close to the edge of its step is measured again on the whole model.
"""

from collections.abc import Callable, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import Channel

# Below this, a root grows in proportion to its shift. A plain square root would magnify the noise.
SMALL_SHIFT = 1e-4
# Below this, the levels are evenly spaced.
SMALL_ROOT = 1e-3
# How far rounding may move a mean root: this share of it, and this much besides.
RELATIVE_SLACK = 2e-3
ABSOLUTE_SLACK = 2e-5
# Rounding differs from image to image, so past this many the relative slack shrinks as a mean's error does.
FEW_IMAGES = 16
# In each layer, so many channels are told apart. Those below them all have the level 0.
LEADERS_OF_A_LAYER = 64


def shift_roots(shifts: Array) -> Array:
    """Take about the square root of each shift's size, so that one image does not outweigh all others."""
    sizes = np.abs(shifts, dtype=np.float64)
    return np.asarray(np.sqrt(sizes + SMALL_SHIFT) - np.sqrt(SMALL_SHIFT))


def shift_levels(
    channels: Sequence[Channel],
    roots: Array,
    measure_exactly: Callable[[list[Channel]], Array],
    per_doubling: int,
    images: int = 1,
) -> Array:
    """Give each channel a level, from the mean of its `shift_roots` over so many images.

    `measure_exactly` gives those means again for a few channels, from the whole model.
    """

    def level(values: Array) -> Array:
        return np.asarray(np.round(per_doubling * np.log2(1 + np.maximum(values, 0) / SMALL_ROOT)))

    slack = RELATIVE_SLACK * min(np.sqrt(FEW_IMAGES / images), 1) * roots + ABSOLUTE_SLACK
    levels = level(roots - slack)
    highest = level(roots + slack)
    doubtful = np.flatnonzero((highest > levels) & (highest >= _least_leading(channels, levels)))
    if len(doubtful):
        levels[doubtful] = level(measure_exactly([channels[place] for place in doubtful.tolist()]))
    return np.where(levels >= _least_leading(channels, levels), levels, 0)


def _least_leading(channels: Sequence[Channel], levels: Array) -> Array:
    """Give each channel the lowest level among the leaders of its layer."""
    tensors = np.array([tensor for tensor, _ in channels])
    least = np.zeros(len(channels))
    for tensor in np.unique(tensors):
        in_layer = tensors == tensor
        least[in_layer] = np.sort(levels[in_layer])[-LEADERS_OF_A_LAYER:][0]
    return least
