"""Boxes, as both ends compare them: left, top, right and bottom along the last axis."""

import numpy as np

from weaklink_proto.tensors import Array


def areas(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1))


def _shared(boxes: Array, others: Array) -> Array:
    own = boxes.astype(np.float64)
    widths = np.minimum(own[..., 2], others[..., 2]) - np.maximum(own[..., 0], others[..., 0])
    heights = np.minimum(own[..., 3], others[..., 3]) - np.maximum(own[..., 1], others[..., 1])
    return np.asarray(np.maximum(widths, 0) * np.maximum(heights, 0))


def shared_areas(boxes: Array, others: Array) -> Array:
    """[..., n, 4] and [m, 4] -> [..., n, m]."""
    return _shared(boxes[..., None, :], others)


def paired_overlaps(boxes: Array, others: Array) -> Array:
    """The intersection over the union (IoU) of each box with the other one in the same place."""
    shared = _shared(boxes, others)
    return np.asarray(shared / np.maximum(areas(boxes) + areas(others) - shared, 1e-30))


def overlaps(boxes: Array, others: Array) -> Array:
    """The IoU of each box with each of the others: [..., n, 4] and [m, 4] -> [..., n, m]."""
    return paired_overlaps(boxes[..., None, :], others)
