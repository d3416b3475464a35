"""Make each decision's maps of evidence, and choose the one that best survives a deletion test.

The test blurs away the parts that a map ranks highest, more and more of them. The better the map,
the sooner the decision's score falls.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from weaklink import remote
from weaklink.arrays import Array
from weaklink.errors import NoGradientError
from weaklink.evidence.canvas import Canvas
from weaklink.evidence.maps import at_size, mapped_layers, occlusion_maps
from weaklink.explain.record import Deletion, Method
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream
from weaklink.tasks.tracking import Decision, DecisionTracker

# The test blurs these shares of the image or, for an object, of twice its box.
SHARES = np.array([0.025, 0.05, 0.1, 0.2, 0.4])
# The blur's standard deviation is this share of each side.
BLUR = 1 / 8
RANDOM_MAPS = 2
RANDOM_GRID = (7, 7)
# Grad-CAM is tried at this many of the last layers. Earlier, it is known to be noise.
GRAD_CAM_LAYERS = 2
OCCLUSION_STEPS = 13

# One decision's maps, by their method and the tensor name of their layer.
Maps = dict[tuple[Method, str | None], Array]
# Each channel's part in one decision, as the gradient estimates it, by tensor name.
Estimates = dict[str, Array]


@dataclass(frozen=True)
class Located:
    """Where the evidence for one decision lies, and how well each map of it did in the test."""

    leading_map: Array
    # They are empty if the model has no gradients.
    estimates: Estimates
    # The test of each map, the best first.
    deletions: list[Deletion]
    # The shares of the image that were blurred, and the scores that random maps left at each.
    shares: list[float]
    random_scores: list[float]


class EvidenceLocator:
    """It maps evidence by gradients, or by occlusion once it has found that the model has none."""

    def __init__(
        self, tracker: DecisionTracker, canvas: Canvas, seed: int, reporter: Reporter
    ) -> None:
        self._tracker = tracker
        self._canvas = canvas
        self._seed = seed
        self._reporter = reporter
        self._layers = mapped_layers(tracker.model)

    def locate(self, decisions: Sequence[Decision]) -> list[Located]:
        """Locate the evidence for each of one image's decisions."""
        picture = self._canvas.picture(decisions[0].row)
        evidence = self._by_gradient(decisions) or self._by_occlusion(picture, decisions)
        pairs = zip(decisions, evidence, strict=True)
        return [self._tested(picture, decision, *maps) for decision, maps in pairs]

    def _by_gradient(self, decisions: Sequence[Decision]) -> list[tuple[Maps, Estimates]]:
        if not self._layers:
            return []
        model = self._tracker.model.using(self._layers)
        inputs = self._canvas.data.inputs.subset([decision.row for decision in decisions])
        targets = [decision.gradient_target for decision in decisions]
        try:
            return list(map(self._gradient_maps, remote.get_evidence(model, inputs, targets)))
        except NoGradientError:
            self._reporter.note(
                "This model has no gradients, so its evidence is found by covering parts of the image."
            )
            self._layers = []
            return []

    def _gradient_maps(self, evidence: dict[str, remote.LayerEvidence]) -> tuple[Maps, Estimates]:
        # An object of one scale has no gradient in the head of another.
        reached = [tensor for tensor, layer in evidence.items() if layer.local.any()]
        last_first = (reached or list(evidence))[::-1]
        maps: Maps = {}
        for tensor in last_first[:GRAD_CAM_LAYERS]:
            maps["grad-cam", tensor] = at_size(evidence[tensor].grad_cam, self._canvas.size)
        for tensor in last_first:
            maps["gradient", tensor] = at_size(evidence[tensor].local, self._canvas.size)
        return maps, {tensor: layer.by_channel for tensor, layer in evidence.items()}

    def _by_occlusion(
        self, picture: Array, decisions: Sequence[Decision]
    ) -> list[tuple[Maps, Estimates]]:
        def strengths(pictures: Sequence[Array]) -> Array:
            by_picture = self._tracker.outcomes(self._canvas.inputs(pictures), decisions)
            return np.array([[outcome.log_odds for outcome in row] for row in by_picture])

        maps = occlusion_maps(picture, strengths, OCCLUSION_STEPS)
        return [({("occlusion", None): evidence}, {}) for evidence in maps]

    def _tested(
        self, picture: Array, decision: Decision, maps: Maps, estimates: Estimates
    ) -> Located:
        size = self._canvas.size
        left, top, right, bottom = decision.box or (0, 0, 1, 1)
        shares = SHARES * min(2 * (right - left) * (bottom - top), 1)
        blurred = ndimage.gaussian_filter(picture, (*(BLUR * np.array(size)), 0))

        def scores(evidence: Array) -> list[float]:
            ranks = np.argsort(np.argsort(-evidence, axis=None, kind="stable")).reshape(*size, 1)
            pictures = [np.where(ranks < share * ranks.size, blurred, picture) for share in shares]
            by_picture = self._tracker.outcomes(self._canvas.inputs(pictures), [decision])
            return [outcome.score for (outcome,) in by_picture]

        tests = [
            Deletion(method=method, layer=layer, scores=scores(evidence))
            for (method, layer), evidence in maps.items()
        ]
        tests.sort(key=lambda test: sum(test.scores))
        generator = RandomStream.DELETION_CONTROLS.generator(self._seed)
        random_maps = [at_size(generator.random(RANDOM_GRID), size) for _ in range(RANDOM_MAPS)]
        random_scores = np.mean(list(map(scores, random_maps)), axis=0)
        leading = maps[tests[0].method, tests[0].layer]
        return Located(leading, estimates, tests, shares.tolist(), random_scores.tolist())
