"""Maps of evidence at the size of the input: from gradients, or else by covering parts of the image."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from weaklink.arrays import Array
from weaklink.evidence.canvas import Window, covered
from weaklink.layers import Layer
from weaklink.model import Model

# Of each side: how far a map is smoothed, so that no single pixel leads it.
SMOOTHING = 1 / 40


def mapped_layers(model: Model) -> list[Layer]:
    """Those of the chosen layers whose positions lie on the image."""
    return [layer for layer in model.layers if len(layer.size) == 2 and min(layer.size) > 1]


def at_size(values: Array, size: Sequence[int]) -> Array:
    """A layer's map, enlarged and smoothed. Its sum stays about the same."""
    plane = Image.fromarray(values.astype(np.float32))
    enlarged = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.BILINEAR))
    smoothed = ndimage.gaussian_filter(enlarged, SMOOTHING * np.array(size), mode="constant")
    return np.asarray(smoothed * np.float32(values.size / enlarged.size))


def occlusion_windows(size: Sequence[int], steps: int) -> list[Window]:
    """`steps` along each side. Those at the edges are cut off, so that every pixel lies in four."""
    edges = [[0, *np.linspace(0, side, steps).round().astype(int).tolist(), side] for side in size]
    spans = [
        [(start, max(stop - start, 1)) for start, stop in zip(x, x[2:], strict=False)]
        for x in edges
    ]
    return [
        Window(top, left, height, width)
        for (top, height), (left, width) in itertools.product(*spans)
    ]


def occlusion_maps(
    picture: Array, strengths: Callable[[Sequence[Array]], Array], steps: int
) -> list[Array]:
    """For each decision, what covering each pixel takes from it. This needs no gradient.

    `strengths` gives [pictures, decisions].
    """
    size = picture.shape[:2]
    windows = occlusion_windows(size, steps)
    clean, *others = strengths([picture, *(covered(picture, window) for window in windows)])
    totals = np.zeros((*size, len(clean)))
    for window, left in zip(windows, others, strict=True):
        totals[window.slices] += clean - left
    return [at_size(plane, size) for plane in np.moveaxis(totals, -1, 0)]


def richest_window(evidence: Array, shapes: Sequence[tuple[int, int]]) -> Window:
    """Of these heights and widths, the window that holds most. An earlier shape wins a close call."""
    sums = np.pad(evidence.astype(np.float64).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    found = []
    for place, (height, width) in enumerate(shapes):
        within = sums[height:, width:] - sums[:-height, width:]
        within -= sums[height:, :-width] - sums[:-height, :-width]
        top, left = np.unravel_index(within.argmax(), within.shape)
        found.append(
            (within.max() * (0.9 if place else 1), Window(int(top), int(left), height, width))
        )
    return max(found, key=lambda pair: pair[0])[1]
