"""Maps of evidence at the size of the input, from gradients or from covering parts of the image."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from weaklink.arrays import Array
from weaklink.evidence.canvas import Window, covered
from weaklink.layers import Layer
from weaklink.model import Model

# A map is smoothed over this share of each side, so that no single pixel leads it.
SMOOTHING = 1 / 40
# A window of any shape but the first counts for this share of the evidence that it holds.
LATER_SHAPES = 0.9


def mapped_layers(model: Model) -> list[Layer]:
    """List the chosen layers whose positions lie on the image."""
    return [layer for layer in model.layers if len(layer.size) == 2 and min(layer.size) > 1]


def resized(plane: Array, size: Sequence[int]) -> Array:
    """Interpolate a 2-D array bilinearly to this height and width, as float32."""
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def at_size(values: Array, size: Sequence[int]) -> Array:
    """Enlarge and smooth a layer's map, so that its sum stays about the same."""
    return _smoothed(resized(values, size)) * np.float32(values.size / math.prod(size))


def summed_at_size(maps: Sequence[Array], size: Sequence[int]) -> Array:
    """Add up what `at_size` gives for several layers' maps. Only their sum needs smoothing."""
    enlarged = [resized(x, size) * np.float32(x.size / math.prod(size)) for x in maps]
    return _smoothed(np.sum(enlarged, axis=0))


def _smoothed(plane: Array) -> Array:
    spread = SMOOTHING * np.array(plane.shape)
    return np.asarray(ndimage.gaussian_filter(plane, spread, mode="constant"))


def occlusion_maps(
    picture: Array, strengths: Callable[[Sequence[Array]], Array], steps: int
) -> list[Array]:
    """Map what covering each pixel takes from each decision. This needs no gradient.

    `strengths` runs the model on some pictures, and gives [pictures, decisions]. The cover is moved
    to `steps` places along each side.
    """
    size = picture.shape[:2]
    spans = itertools.product(_spans(size[0], steps), _spans(size[1], steps))
    windows = [Window(top, left, height, width) for (top, height), (left, width) in spans]
    clean, *others = strengths([picture, *(covered(picture, window) for window in windows)])
    totals = np.zeros((*size, len(clean)))
    for window, remaining in zip(windows, others, strict=True):
        totals[window.slices] += clean - remaining
    return [at_size(plane, size) for plane in np.moveaxis(totals, -1, 0)]


def _spans(side: int, steps: int) -> list[tuple[int, int]]:
    """List the start and length of each cover along a side, so that every pixel lies in two."""
    edges = [0, *np.linspace(0, side, steps).round().astype(int).tolist(), side]
    return [(start, max(stop - start, 1)) for start, stop in zip(edges, edges[2:], strict=False)]


def richest_window(evidence: Array, shapes: Sequence[tuple[int, int]]) -> Window:
    """Find the window that holds the most evidence, among those of these heights and widths."""
    sums = np.pad(evidence.astype(np.float64).cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0)))
    candidates = []
    for place, (height, width) in enumerate(shapes):
        within = sums[height:, width:] - sums[:-height, width:]
        within -= sums[height:, :-width] - sums[:-height, :-width]
        top, left = np.unravel_index(within.argmax(), within.shape)
        amount = within.max() * (LATER_SHAPES if place else 1)
        candidates.append((amount, Window(int(top), int(left), height, width)))
    return max(candidates, key=lambda pair: pair[0])[1]
