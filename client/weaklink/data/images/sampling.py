"""Resize as OpenCV and ONNX's Resize do, where a filter does not widen as the image shrinks.

Along each axis, a pixel of the result is a weighted sum of a few pixels of the source, its *taps*.
The ways of resizing differ only in their taps, and in how they round.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from weaklink.arrays import Array
from weaklink.data.schema import Preprocessing

# OpenCV's cubic has this slope at a distance of one pixel. Pillow's has -0.5.
CUBIC_SLOPE = -0.75
LANCZOS_LOBES = 4
# OpenCV weighs 8-bit pixels by whole numbers that add up to this.
FIXED_POINT_ONE = 2048
# OpenCV's area leaves out a pixel of which it covers no more than this.
LEAST_OVERLAP = 1e-3


class Taps(NamedTuple):
    """The source's pixels that make each pixel along an axis, and their weights: [taps, pixels]."""

    sources: Array
    weights: Array

    def part(self, kept: slice) -> "Taps":
        return Taps(self.sources[:, kept], self.weights[:, kept])


def sampled(
    pixels: Array, size: tuple[int, ...], window: tuple[slice, slice], preprocessing: Preprocessing
) -> Array:
    """Resize [height, width, channels] to `size`, and compute only the rows and columns of `window`.

    The result is uint8, or else float32.
    """
    height, width = pixels.shape[:2]
    method: str = preprocessing.interpolation
    is_opencv = preprocessing.sampling == "opencv"
    if method == "area" and (size[0] > height or size[1] > width):
        method = "enlarging area"
    elif method == "area" and (height, width) == (2 * size[0], 2 * size[1]):
        method = "bilinear"  # It has the same taps, and rounds a half upward as OpenCV then does.
    rows = _taps(height, size[0], method, preprocessing.sampling).part(window[0])
    columns = _taps(width, size[1], method, preprocessing.sampling).part(window[1])
    if is_opencv and pixels.dtype == np.uint8 and method in ("bilinear", "enlarging area"):
        return _in_fixed_point(pixels, rows, columns)
    if not is_opencv and pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32, copy=False)
    if method == "nearest":
        values = pixels.take(rows.sources[0], 0).take(columns.sources[0], 1)
    else:
        values = _across(_down(pixels, rows), columns)
        if pixels.dtype.kind in "iu":
            limits = np.iinfo(pixels.dtype)
            values = np.rint(values, out=values).clip(limits.min, limits.max, out=values)
    return np.asarray(values, np.uint8 if pixels.dtype == np.uint8 else np.float32)


def _down(pixels: Array, rows: Taps) -> Array:
    """Sum the taps along the first axis of [height, width, channels]."""
    total: Array = pixels.take(rows.sources[0], 0) * rows.weights[0, :, None, None]
    for sources, weights in zip(rows.sources[1:], rows.weights[1:], strict=True):
        total += pixels.take(sources, 0) * weights[:, None, None]
    return total


def _across(pixels: Array, columns: Taps) -> Array:
    """Sum the taps along the second axis. NumPy is fastest if each row is one flat run of values."""
    height, _, channels = pixels.shape
    flat = pixels.reshape(height, -1)
    sources = (columns.sources[..., None] * channels + np.arange(channels)).reshape(
        len(columns.sources), -1
    )
    weights = columns.weights.repeat(channels, 1)
    total: Array = flat.take(sources[0], 1, mode="wrap") * weights[0]
    for tap in range(1, len(sources)):
        total += flat.take(sources[tap], 1, mode="wrap") * weights[tap]
    return total.reshape(height, -1, channels)


def _in_fixed_point(pixels: Array, rows: Taps, columns: Taps) -> Array:
    """Blend two taps of 8-bit pixels in whole numbers, dropping the same low bits as OpenCV."""
    row_weights = np.rint(rows.weights * FIXED_POINT_ONE).astype(np.int32)
    column_weights = np.rint(columns.weights * FIXED_POINT_ONE).astype(np.int32)
    used_rows, places = np.unique(rows.sources, return_inverse=True)
    blended = _across(pixels.take(used_rows, 0), Taps(columns.sources, column_weights))
    blended >>= 4
    upper, lower = parts = blended.take(places, 0)
    parts *= row_weights[..., None, None]
    parts >>= 16
    upper += lower
    upper += 2
    upper >>= 2
    return np.asarray(upper, np.uint8)


@functools.lru_cache(256)
def _taps(side: int, wanted: int, method: str, sampling: str) -> Taps:
    """Find the taps that make `wanted` pixels from `side` pixels. The edge repeats beyond the image."""
    if sampling == "opencv":
        first, weights = _opencv_taps(side, wanted, method)
        weights = weights.astype(np.float32)
    else:
        first, weights = _onnx_taps(side, wanted, method, sampling)
    sources = first.astype(np.intp) + np.arange(len(weights))[:, None]
    return Taps(sources.clip(0, side - 1), weights)


def _onnx_taps(side: int, wanted: int, method: str, sampling: str) -> tuple[Array, Array]:
    """Give each pixel's first tap, and the weights of that tap and those after it."""
    targets = np.arange(wanted)
    places: Array
    if sampling == "align_corners":
        places = targets * (side - 1) / max(wanted - 1, 1)
    elif sampling == "asymmetric":
        # In float32, as ONNX Runtime works, since a whole number can round either way.
        places = targets.astype(np.float32) / (np.float32(wanted) / np.float32(side))
    else:
        places = np.clip((targets + 0.5) * side / wanted - 0.5, 0, side - 1)
    if method == "nearest":
        nearest = np.floor(places) if sampling == "asymmetric" else np.ceil(places - 0.5)
        return nearest, np.ones((1, wanted))
    before = np.floor(places).astype(int)
    share = places - before
    return before, np.stack([1 - share, share])


def _opencv_taps(side: int, wanted: int, method: str) -> tuple[Array, Array]:
    """Give each pixel's first tap and the weights, in floats that round as those of cv2.resize do."""
    targets = np.arange(wanted)
    zoom = wanted / side
    step = 1 / zoom
    starts = targets * step
    if method == "nearest":
        return np.floor(starts), np.ones((1, wanted))
    if method == "area":
        return _covered(starts, step, side)
    if method == "enlarging area":
        before = np.floor(starts)
        share = (targets + 1 - (before + 1) * zoom).astype(np.float32).clip(0) % 1
        return before, np.stack([1 - share, share])
    places = ((targets + 0.5) * step - 0.5).astype(np.float32)
    before = np.floor(places)
    share = places - before
    if method == "bilinear":
        return before, np.stack([1 - share, share])
    reach = 2 if method == "bicubic" else LANCZOS_LOBES
    distances = np.abs(np.arange(1 - reach, reach + 1)[:, None] - share)
    weights = _cubic(distances) if method == "bicubic" else _lanczos(distances)
    return before + 1 - reach, weights / weights.sum(0)


def _covered(starts: Array, step: float, side: int) -> tuple[Array, Array]:
    """Weigh each pixel of the source by how much of it a span of length `step` covers."""
    ends = np.minimum(starts + step, side)
    first = np.floor(starts + LEAST_OVERLAP)
    edges = first + np.arange(math.ceil(step) + 1)[:, None]
    overlaps = np.minimum(edges + 1, ends) - np.maximum(edges, starts)
    overlaps[overlaps <= LEAST_OVERLAP] = 0
    return first, overlaps[overlaps.any(1)] / (ends - starts)


def _cubic(distances: Array) -> Array:
    near = ((CUBIC_SLOPE + 2) * distances - (CUBIC_SLOPE + 3)) * distances**2 + 1
    far = CUBIC_SLOPE * (distances - 1) * (distances - 2) ** 2
    return np.asarray(np.where(distances <= 1, near, far))


def _lanczos(distances: Array) -> Array:
    return np.asarray(np.sinc(distances) * np.sinc(distances / LANCZOS_LOBES))
