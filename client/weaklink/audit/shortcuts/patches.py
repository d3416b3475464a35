"""Cut from an image the patch that speaks most for its class, and try it on other images.

The image that a patch is cut from is its *donor*, and one that it is pasted on a *recipient*.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.errors import NoGradientError
from weaklink.evidence.canvas import Canvas, Window, pasted
from weaklink.evidence.maps import at_size, mapped_layers, occlusion_maps, richest_window
from weaklink.statistics import log_odds, log_probabilities
from weaklink.subject.prepared import Prepared

# A patch takes this share of the image. It is a square, or a strip such as a caption or a ruler.
PATCH_AREA = 1 / 12
PROPORTIONS = (1, 4, 1 / 4, 12, 1 / 12)
OCCLUSION_STEPS = 7
# A layer with fewer positions along a side cannot place a patch.
FEWEST_POSITIONS = 7
KEPT_PICTURES = 64


@dataclass(frozen=True, eq=False)
class Patch:
    row: int
    window: Window
    values: Array


def lie_apart(patches: Sequence[Patch]) -> bool:
    return not all(patch.window.touches(patches[0].window) for patch in patches)


def mismatch(patch: Patch, picture: Array) -> float:
    """The mean squared difference between the patch and its best match in the picture."""
    # It takes long to load, and few audits need it.
    from scipy import signal

    values = patch.values.astype(np.float64)
    picture = picture.astype(np.float64)
    squares = signal.correlate(picture**2, np.ones_like(values), "valid")
    least = (squares - 2 * signal.correlate(picture, values, "valid")).min() + np.sum(values**2)
    return max(float(least / values.size), 0)


class PatchTester:
    def __init__(self, data: Prepared, advance: Callable[[float], None] = lambda _: None) -> None:
        """It advances by the runs of the model that it makes."""
        self.canvas = Canvas(data)
        self.picture = functools.lru_cache(KEPT_PICTURES)(self.canvas.picture)
        self._model = data.model
        self._advance = advance
        height, width = self.canvas.size
        sides = ((math.sqrt(PATCH_AREA / x), math.sqrt(PATCH_AREA * x)) for x in PROPORTIONS)
        self._shapes = [(max(round(height * h), 1), max(round(width * w), 1)) for h, w in sides]
        layers = mapped_layers(data.model)
        self._layers = [x for x in layers if min(x.size) >= FEWEST_POSITIONS] or layers[:1]

    @functools.cached_property
    def has_gradients(self) -> bool:
        try:
            return bool(self._layers and self._gradient_maps([0], 0))
        except NoGradientError:
            return False

    @property
    def passes_to_cut(self) -> int:
        return 4 if self.has_gradients else OCCLUSION_STEPS**2

    def cut(self, rows: Sequence[int], index: int) -> list[Patch]:
        """From each image, the patch that holds most of the evidence for the class."""
        if self.has_gradients:
            maps = self._gradient_maps(rows, index)
        else:
            maps = [self._occlusion_map(row, index) for row in rows]
        windows = (richest_window(evidence, self._shapes) for evidence in maps)
        return list(map(self.patch, rows, windows))

    def patch(self, row: int, window: Window) -> Patch:
        return Patch(row, window, self.picture(row)[window.slices].copy())

    def _gradient_maps(self, rows: Sequence[int], index: int) -> list[Array]:
        model = self._model.using(self._layers)
        found = remote.get_evidence(
            model, self.canvas.data.inputs.subset(rows), [index] * len(rows)
        )
        maps = [sum(at_size(x.local, self.canvas.size) for x in own.values()) for own in found]
        self._advance(4 * len(rows))
        return list(map(np.asarray, maps))

    def _occlusion_map(self, row: int, index: int) -> Array:
        def strengths(pictures: Sequence[Array]) -> Array:
            return log_odds(self.logs(pictures), index)[:, None]

        return occlusion_maps(self.picture(row), strengths, OCCLUSION_STEPS)[0]

    def logs(self, pictures: Sequence[Array]) -> Array:
        """Log-probabilities, [pictures, classes]."""
        scores = self._model.predict(self.canvas.inputs(pictures))
        self._advance(len(pictures))
        return log_probabilities(scores, self._model.info.probabilities)

    def pasted(self, patch: Patch, recipient: int) -> Array:
        return pasted(self.picture(recipient), patch.values, patch.window)

    def drags(self, patches: Sequence[Patch], recipients: Array, index: int) -> Array:
        """`recipients` has a row of images for each patch. Whether each then gets the class."""
        pairs = [
            (x, row) for x, rows in zip(patches, recipients.tolist(), strict=True) for row in rows
        ]
        parts = (
            pairs[start : start + KEPT_PICTURES] for start in range(0, len(pairs), KEPT_PICTURES)
        )
        logs = np.concatenate([self.logs([self.pasted(*pair) for pair in part]) for part in parts])
        return np.asarray(logs.argmax(axis=1).reshape(recipients.shape) == index)
