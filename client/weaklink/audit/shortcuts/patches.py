"""Cut from an image the patch that speaks most for its class, and try it on other images.

The image that a patch is cut from is its *donor*, and one that it is pasted on is a *recipient*.
A patch *drags* a recipient if the model then gives the recipient the donor's class.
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
from weaklink.evidence.maps import mapped_layers, occlusion_maps, richest_window, summed_at_size
from weaklink.model import Model
from weaklink.statistics import log_odds
from weaklink.subject.prepared import Prepared

# A patch takes this share of the image. It is a square, or a strip such as a caption or a ruler.
PATCH_AREA = 1 / 12
PROPORTIONS = (1, 4, 1 / 4, 12, 1 / 12)
OCCLUSION_STEPS = 7
# One gradient costs about as much as this many runs of the model.
GRADIENT_PASSES = 4
# A layer with fewer positions along a side cannot place a patch.
FEWEST_POSITIONS = 7
KEPT_PICTURES = 64


@dataclass(frozen=True, eq=False)
class Patch:
    # The donor's row in the data.
    row: int
    window: Window
    values: Array


def lie_apart(patches: Sequence[Patch]) -> bool:
    """Say whether any patch lies clear of the first, as those of a mark that moves would."""
    return not all(patch.window.touches(patches[0].window) for patch in patches)


def mismatch(patch: Patch, picture: Array) -> float:
    """Measure the mean squared difference between the patch and its best match in the picture."""
    # It takes long to load, and few audits need it.
    from scipy import signal

    values = patch.values.astype(np.float64)
    picture = picture.astype(np.float64)
    squares = signal.correlate(picture**2, np.ones_like(values), "valid")
    least = (squares - 2 * signal.correlate(picture, values, "valid")).min() + np.sum(values**2)
    return max(float(least / values.size), 0)


class PatchTester:
    """It cuts and pastes patches of some data, and tells `advance` of each run of the classifier."""

    def __init__(
        self,
        data: Prepared,
        model: Model,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.canvas = Canvas(data)
        self.picture = functools.lru_cache(KEPT_PICTURES)(self.canvas.picture)
        self._model = model
        self._advance = advance
        self._shapes = [_patch_shape(self.canvas.size, proportion) for proportion in PROPORTIONS]
        layers = mapped_layers(model)
        self._layers = [x for x in layers if min(x.size) >= FEWEST_POSITIONS] or layers[:1]

    @functools.cached_property
    def has_gradients(self) -> bool:
        try:
            return bool(self._layers and self._gradient_maps([0], 0))
        except NoGradientError:
            return False

    @property
    def passes_to_cut(self) -> int:
        return GRADIENT_PASSES if self.has_gradients else OCCLUSION_STEPS**2

    def cut(self, rows: Sequence[int], index: int) -> list[Patch]:
        """Cut from each image the patch that holds most of the evidence for the class."""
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
        inputs = self.canvas.data.inputs.subset(rows)
        maps = [
            summed_at_size([layer.local for layer in evidence.values()], self.canvas.size)
            for evidence in remote.get_evidence(model, inputs, [index] * len(rows))
        ]
        self._advance(GRADIENT_PASSES * len(rows))
        return maps

    def _occlusion_map(self, row: int, index: int) -> Array:
        def strengths(pictures: Sequence[Array]) -> Array:
            return log_odds(self.logs(pictures), index)[:, None]

        return occlusion_maps(self.picture(row), strengths, OCCLUSION_STEPS)[0]

    def logs(self, pictures: Sequence[Array]) -> Array:
        """Run the model for log-probabilities, [pictures, classes]."""
        logs = self._model.log_probabilities(self.canvas.inputs(pictures))
        self._advance(len(pictures))
        return logs

    def pasted(self, patch: Patch, recipient: int) -> Array:
        return pasted(self.picture(recipient), patch.values, patch.window)

    def drags(self, patches: Sequence[Patch], recipients: Array, index: int) -> Array:
        """Say whether each patch drags each of its recipients into the class.

        `recipients` holds rows of the data. It and the result are [patches, images].
        """
        by_patch = zip(patches, recipients.tolist(), strict=True)
        pairs = [(patch, row) for patch, rows in by_patch for row in rows]
        logs = [
            self.logs([self.pasted(*pair) for pair in pairs[start : start + KEPT_PICTURES]])
            for start in range(0, len(pairs), KEPT_PICTURES)
        ]
        return np.asarray(np.concatenate(logs).argmax(axis=1).reshape(recipients.shape) == index)


def _patch_shape(size: Sequence[int], proportion: float) -> tuple[int, int]:
    """Give the height and width of a patch that is this many times as wide as it is high."""
    height = round(size[0] * math.sqrt(PATCH_AREA / proportion))
    width = round(size[1] * math.sqrt(PATCH_AREA * proportion))
    return max(height, 1), max(width, 1)
