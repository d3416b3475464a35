"""Boxes, as both ends compare them: left, top, right and bottom along the last axis."""

import numpy as np

from weaklink_proto.tensors import Array


def areas(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1))


def shared_areas(boxes: Array, others: Array) -> Array:
    """[..., n, 4] and [m, 4] -> [..., n, m]."""
    own = boxes[..., None, :].astype(np.float64)
    widths = np.minimum(own[..., 2], others[:, 2]) - np.maximum(own[..., 0], others[:, 0])
    heights = np.minimum(own[..., 3], others[:, 3]) - np.maximum(own[..., 1], others[:, 1])
    return np.asarray(np.maximum(widths, 0) * np.maximum(heights, 0))


def overlaps(boxes: Array, others: Array) -> Array:
    """The intersection over the union (IoU): [..., n, 4] and [m, 4] -> [..., n, m]."""
    shared = shared_areas(boxes, others)
    union = areas(boxes)[..., None] + areas(others) - shared
    return np.asarray(shared / np.maximum(union, 1e-30))
