"""Which channels detect which labels, from histograms of their values and their overlap with masks."""

import numpy as np

from weaklink.arrays import Array

BINS = 4096
FIXED_QUANTILE = 0.99
LEAST_IOU = 0.04


def thresholds(histograms: Array, areas: Array) -> tuple[Array, Array]:
    """Find each channel's lowest bin that is on, and count the pixels that are: [2, labels, channels].

    The first variant matches each label's area, and the second is the fixed quantile. Bin 0 holds
    the minimum and is never on, or a sparse ReLU would cover everything.
    """
    from_top = histograms[:, ::-1].cumsum(axis=1)[:, ::-1]
    wanted = np.stack([areas, np.full(len(areas), (1 - FIXED_QUANTILE) * from_top[0, 0])])
    by_channel = [np.searchsorted(-counts, -wanted, "right") - 1 for counts in from_top]
    lowest = np.stack(by_channel, axis=-1).clip(1)
    return lowest.astype(np.int32), from_top[np.arange(len(histograms)), lowest]


def iou(overlaps: Array, on: Array, areas: Array) -> Array:
    """Divide the intersections by the unions, pooled over all images: [2, labels, channels]."""
    return np.asarray(overlaps / (on + areas[:, None] - overlaps))


def chance(on: Array, areas: Array, pixels: int) -> Array:
    """Give the IoU that as many pixels would have if they were placed at random."""
    return iou(on * areas[:, None] / pixels, on, areas)


def is_detector(scores: Array, by_chance: Array) -> Array:
    """Say which IoUs are high enough, and far enough above chance, to make a detector."""
    return np.asarray((scores > LEAST_IOU) & (scores > 2 * by_chance))
