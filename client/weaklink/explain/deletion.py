"""Make each decision's maps of evidence, and choose the one that best survives a deletion test.

The test blurs away the parts that a map ranks highest, more and more of them. The better the map,
the sooner the decision's score falls.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from weaklink import remote
from weaklink.arrays import Array
from weaklink.errors import NoGradientError
from weaklink.evidence.canvas import Canvas
from weaklink.evidence.maps import at_size, mapped_layers, occlusion_maps
from weaklink.explain.record import Deletion, Method
from weaklink.explain.subjects import Claim, Subject
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream

# Of the image or, for an object, of twice its box.
SHARES = np.array([0.025, 0.05, 0.1, 0.2, 0.4])
BLUR = 1 / 8
RANDOM_MAPS = 2
RANDOM_GRID = (7, 7)
# Grad-CAM is tried at this many of the last layers. Earlier, it is known to be noise.
GRAD_CAM_LAYERS = 2
OCCLUSION_STEPS = 13

Maps = dict[tuple[Method, str | None], Array]


@dataclass(frozen=True)
class Located:
    """`Explained` describes the last three."""

    leading_map: Array
    # By tensor name, each channel's part in the decision as the gradient estimates it. It may be empty.
    by_channel: dict[str, Array]
    deletions: list[Deletion]
    shares: list[float]
    random_scores: list[float]


class EvidenceLocator:
    def __init__(self, subject: Subject, canvas: Canvas, seed: int, reporter: Reporter) -> None:
        self._subject = subject
        self._canvas = canvas
        self._seed = seed
        self._reporter = reporter
        self._layers = mapped_layers(subject.model)

    def locate(self, claims: Sequence[Claim]) -> list[Located]:
        """For the claims about one image."""
        picture = self._canvas.picture(claims[0].row)
        if self._layers:
            try:
                found = list(self._by_gradient(claims))
            except NoGradientError:
                self._reporter.note(
                    "This model has no gradients, so its evidence is found by covering parts of the image."
                )
                self._layers = []
            else:
                return [
                    self._tested(picture, x, *own) for x, own in zip(claims, found, strict=True)
                ]

        def strengths(pictures: Sequence[Array]) -> Array:
            outcomes = self._subject.outcomes(self._canvas.inputs(pictures), claims)
            return np.array([[outcome.log_odds for outcome in own] for own in outcomes])

        maps = occlusion_maps(picture, strengths, OCCLUSION_STEPS)
        return [
            self._tested(picture, x, {("occlusion", None): own}, {})
            for x, own in zip(claims, maps, strict=True)
        ]

    def _by_gradient(self, claims: Sequence[Claim]) -> Iterator[tuple[Maps, dict[str, Array]]]:
        size = self._canvas.size
        inputs = self._canvas.data.inputs.subset([claim.row for claim in claims])
        targets = [self._subject.evidence_target(claim) for claim in claims]
        for found in remote.get_evidence(self._subject.model.using(self._layers), inputs, targets):
            # An object of one scale has no gradient in the head of another.
            reached = [tensor for tensor, own in found.items() if own.local.any()] or list(found)
            maps: Maps = {
                ("grad-cam", x): at_size(found[x].grad_cam, size)
                for x in reached[::-1][:GRAD_CAM_LAYERS]
            }
            maps |= {("gradient", x): at_size(found[x].local, size) for x in reached[::-1]}
            yield maps, {tensor: own.by_channel for tensor, own in found.items()}

    def _tested(
        self, picture: Array, claim: Claim, maps: Maps, by_channel: dict[str, Array]
    ) -> Located:
        size = self._canvas.size
        left, top, right, bottom = claim.box or (0, 0, 1, 1)
        shares = SHARES * min(2 * (right - left) * (bottom - top), 1)
        blurred = ndimage.gaussian_filter(picture, (*(BLUR * np.array(size)), 0))

        def scores(evidence: Array) -> list[float]:
            ranks = np.argsort(np.argsort(-evidence, axis=None, kind="stable")).reshape(*size, 1)
            pictures = [np.where(ranks < share * ranks.size, blurred, picture) for share in shares]
            return [
                own[0].score
                for own in self._subject.outcomes(self._canvas.inputs(pictures), [claim])
            ]

        tests = [
            Deletion(method=method, layer=layer, scores=scores(x))
            for (method, layer), x in maps.items()
        ]
        tests.sort(key=lambda test: sum(test.scores))
        generator = RandomStream.DELETION_CONTROLS.generator(self._seed)
        controls = [
            scores(at_size(generator.random(RANDOM_GRID), size)) for _ in range(RANDOM_MAPS)
        ]
        leading = maps[tests[0].method, tests[0].layer]
        return Located(
            leading, by_channel, tests, shares.tolist(), np.mean(controls, axis=0).tolist()
        )
