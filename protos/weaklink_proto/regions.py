"""A segmenter's regions, as both ends count them. A region is all the pixels of one class in one map.

A region flips to another class when the pixels that move there number at least half the smaller of
the two regions. So that a few wavering pixels flip nothing, a region of under 16 pixels, and a class
that the clean run lacks, count as at least 1% of the image.
"""

import numpy as np

from weaklink_proto.tensors import Array

MOVED_SHARE = 0.5
FEWEST_PIXELS = 16
LEAST_AREA = 0.01


def counted_areas(areas: Array, pixels: int) -> Array:
    """The size at which each class counts, from its pixels in a clean map of `pixels` in all."""
    return np.where(areas >= FEWEST_PIXELS, areas, np.maximum(areas, LEAST_AREA * pixels))
