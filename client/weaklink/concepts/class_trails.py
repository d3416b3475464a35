"""A trail for one class of a classifier, where the concept graph gives it none of its own.

The graph fails there for three reasons. Its concepts hold up to half a layer, so every class needs
them all. Zeroing one takes away a level that every image needs. And its edges are the same for all
classes. So here a step is the few channels that fire most for the class, they are suppressed to their
means, and each edge is measured on the class's own images.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.concepts.schema import ClassStep, ClassTrail
from weaklink.concepts.trail_checks import beats_controls, other_images
from weaklink.layers import Channel, Layer, random_like
from weaklink.statistics import CONTROL_DRAWS, RandomStream, log_odds, log_probabilities
from weaklink.subject.prepared import Prepared

# Half of a class's images choose its trail, and the other half check it.
FEWEST_IMAGES = 8
MOST_IMAGES = 24
# A step has at most this share of its layer's channels, or else this many.
STEP_SHARE = 1 / 16
FEW_CHANNELS = 6
# The last step takes the first of these shares that leaves its class at most this much.
LAST_STEP_SHARES = (STEP_SHARE, 1 / 8, 1 / 4)
HARMED = 0.5
# A trail grows back for as long as the other classes keep this share of their predictions.
SPARED = 0.8
SPARED_IMAGES = 12


class ClassTrailFinder:
    def __init__(
        self, data: Prepared, examples: Mapping[int, list[int]], threshold: float, seed: int
    ) -> None:
        """`examples` has rows of the data, by the class that is predicted for them."""
        self._data = data
        self._threshold = threshold
        self._generator = RandomStream.CLASS_TRAILS.generator(seed)
        self._choosing = {index: rows[:MOST_IMAGES:2] for index, rows in examples.items()}
        self._checking = {index: rows[1:MOST_IMAGES:2] for index, rows in examples.items()}

    def trails(self, classes: Sequence[int], advance: Callable[[int], None]) -> list[ClassTrail]:
        """For those that have enough images."""
        found = []
        for index in classes:
            has_enough = 2 * len(self._checking[index]) >= FEWEST_IMAGES and other_images(
                self._checking, index
            )
            if has_enough and (steps := self._steps(index)):
                found.append(self._checked(index, steps))
            advance(1)
        return found

    @functools.cached_property
    def _responses(self) -> tuple[Array, dict[str, Array]]:
        """Of the choosing images: their classes, and by layer their channels' means, [images, channels]."""
        model = self._data.model
        classes = np.array([index for index, rows in self._choosing.items() for _ in rows])
        inputs = self._data.inputs.subset([row for rows in self._choosing.values() for row in rows])
        each = list(remote.summarize(model, inputs))
        return classes, {
            tensor: np.array([x[tensor].mean for x in each]) for tensor in model.chosen
        }

    def _logs(self, rows: list[int], off: Sequence[Channel]) -> Array:
        """Log-probabilities, with those channels at their means."""
        means = {tensor: values.mean(axis=0) for tensor, values in self._responses[1].items()}
        model = self._data.model.filled(means)
        return log_probabilities(
            model.predict(self._data.inputs.subset(rows), off), model.info.probabilities
        )

    def _kept(self, images: Sequence[tuple[int, int]], off: Sequence[Channel]) -> float:
        """`images` are pairs of a class and a row."""
        classes, rows = zip(*images, strict=True)
        return float(np.mean(self._logs(list(rows), off).argmax(axis=1) == classes))

    def _selective(self, layer: Layer, index: int, share: float = STEP_SHARE) -> list[Channel]:
        classes, responses = self._responses
        values = responses[layer.tensor]
        own = classes == index
        leads = (values[own].mean(axis=0) - values[~own].mean(axis=0)) / (
            values.std(axis=0) + 1e-12
        )
        most = max(int(share * layer.channels), min(FEW_CHANNELS, layer.channels // 2), 1)
        best = np.argsort(-leads, kind="stable")[:most]
        return [(layer.tensor, channel) for channel in np.sort(best[leads[best] > 0]).tolist()]

    def _last_step(self, index: int) -> list[Channel]:
        images = [(index, row) for row in self._choosing[index]]
        for share in LAST_STEP_SHARES:
            channels = self._selective(self._data.model.layers[-1], index, share)
            if self._kept(images, channels) <= HARMED:
                break
        return channels

    def _steps(self, index: int) -> list[ClassStep]:
        """From the last layer back. The result is in the layers' order."""

        @functools.cache
        def strength(*off: Channel) -> float:
            return float(log_odds(self._logs(self._choosing[index], off), index).mean())

        others = other_images(self._choosing, index)[:SPARED_IMAGES]
        steps: list[ClassStep] = []
        for layer in reversed(self._data.model.layers):
            own = self._selective(layer, index) if steps else self._last_step(index)
            if (effect := strength() - strength(*own)) <= 0:
                break
            weight = None
            if steps:
                following = steps[0].members
                bypassing = strength(*following) - strength(*own, *following)
                weight = min(1 - bypassing / effect, 1)
                whole = [*own, *(channel for step in steps for channel in step.members)]
                if weight <= self._threshold or self._kept(others, whole) < SPARED:
                    break
            steps.insert(
                0, ClassStep(layer=layer.tensor, channels=[x for _, x in own], weight=weight)
            )
        return steps

    def _checked(self, index: int, steps: list[ClassStep]) -> ClassTrail:
        whole = [channel for step in steps for channel in step.members]
        own = [(index, row) for row in self._checking[index]]
        others = other_images(self._checking, index)
        draws = [
            random_like(whole, self._data.model.layers, self._generator)
            for _ in range(CONTROL_DRAWS)
        ]
        kept = self._kept(own, whole)
        random_kept = float(np.mean([self._kept(own, draw) for draw in draws]))
        others_kept = self._kept(others, whole)
        return ClassTrail(
            class_index=index,
            steps=steps,
            images=len(own),
            kept=kept,
            random_kept=random_kept,
            others_kept=others_kept,
            beats_controls=beats_controls(
                (kept, len(own)), (random_kept, len(own)), (others_kept, len(others))
            ),
        )
