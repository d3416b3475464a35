"""A trail for one class of a classifier, where the concept graph gives it none of its own.

The graph fails there for three reasons. Its concepts hold up to half a layer, so every class needs
them all. Zeroing one takes away a level that every image needs. And its edges are the same for all
classes. So here a step is the few channels that fire most for the class, they are suppressed to their
means, and each edge is measured on the class's own images.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.concepts.schema import ClassStep, ClassTrail, ConceptSummary
from weaklink.concepts.study import Study
from weaklink.concepts.trail_checks import beats_controls, other_images
from weaklink.layers import Channel, Layer, random_like
from weaklink.peaks import channel_means
from weaklink.statistics import CONTROL_DRAWS, RandomStream, log_odds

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


def with_class_trails(
    study: Study, summary: ConceptSummary, examples: Mapping[int, list[int]]
) -> ConceptSummary:
    """Seek a trail for each class that lacks one. `examples` has rows of the data, by prediction."""
    lacking = [index for index in examples if index not in summary.proven_trails]
    finder = ClassTrailFinder(study, examples, summary.settings.threshold, summary.settings.seed)
    trails = []
    with study.reporter.task("Seeking each class's own trail", len(lacking)) as advance:
        for index in lacking:
            if finder.has_enough_images(index) and (steps := finder.steps(index)):
                trails.append(finder.checked(index, steps))
            advance(1)
    return summary.model_copy(update={"class_trails": trails})


class ClassTrailFinder:
    """It chooses a trail on one half of the examples, and checks it on the other."""

    def __init__(
        self, study: Study, examples: Mapping[int, list[int]], threshold: float, seed: int
    ) -> None:
        self._model = study.model
        self._inputs = study.data.inputs
        self._threshold = threshold
        self._generator = RandomStream.CLASS_TRAILS.generator(seed)
        self._choosing = {index: rows[:MOST_IMAGES:2] for index, rows in examples.items()}
        self._checking = {index: rows[1:MOST_IMAGES:2] for index, rows in examples.items()}

    def has_enough_images(self, index: int) -> bool:
        has_others = bool(other_images(self._checking, index))
        return has_others and 2 * len(self._checking[index]) >= FEWEST_IMAGES

    def steps(self, index: int) -> list[ClassStep]:
        """Grow a trail from the last layer back, and return its steps in the layers' order."""

        @functools.cache
        def strength(*off: Channel) -> float:
            return float(log_odds(self._logs(self._choosing[index], off), index).mean())

        others = other_images(self._choosing, index)[:SPARED_IMAGES]
        steps: list[ClassStep] = []
        for layer in reversed(self._model.layers):
            channels = self._selective(layer, index) if steps else self._last_step(index)
            if (effect := strength() - strength(*channels)) <= 0:
                break
            weight = None
            if steps:
                following = steps[0].members
                bypassing = strength(*following) - strength(*channels, *following)
                weight = min(1 - bypassing / effect, 1)
                whole = [*channels, *(channel for step in steps for channel in step.members)]
                if weight <= self._threshold or self._kept(others, whole) < SPARED:
                    break
            indices = [at for _, at in channels]
            steps.insert(0, ClassStep(layer=layer.tensor, channels=indices, weight=weight))
        return steps

    def checked(self, index: int, steps: list[ClassStep]) -> ClassTrail:
        """Compare the trail with its controls, on images that had no part in choosing it."""
        whole = [channel for step in steps for channel in step.members]
        images = [(index, row) for row in self._checking[index]]
        others = other_images(self._checking, index)
        layers = self._model.layers
        draws = [random_like(whole, layers, self._generator) for _ in range(CONTROL_DRAWS)]
        kept = self._kept(images, whole)
        random_kept = float(np.mean([self._kept(images, draw) for draw in draws]))
        others_kept = self._kept(others, whole)
        controls = (random_kept, len(images)), (others_kept, len(others))
        return ClassTrail(
            class_index=index,
            steps=steps,
            images=len(images),
            kept=kept,
            random_kept=random_kept,
            others_kept=others_kept,
            beats_controls=beats_controls((kept, len(images)), *controls),
        )

    @functools.cached_property
    def _responses(self) -> dict[str, Array]:
        """Measure each channel's mean in each choosing image: [images, channels], by tensor name."""
        rows = [row for rows in self._choosing.values() for row in rows]
        return channel_means(self._model, self._inputs.subset(rows))

    def _logs(self, rows: Sequence[int], off: Sequence[Channel]) -> Array:
        """Run these images for log-probabilities, with those channels at their means."""
        means = {tensor: values.mean(axis=0) for tensor, values in self._responses.items()}
        return self._model.filled(means).log_probabilities(self._inputs.subset(rows), off)

    def _kept(self, images: Sequence[tuple[int, int]], off: Sequence[Channel]) -> float:
        """Measure the share of the images that keep their class. Each is a class and a row."""
        classes, rows = zip(*images, strict=True)
        return float(np.mean(self._logs(rows, off).argmax(axis=1) == classes))

    def _selective(self, layer: Layer, index: int, share: float = STEP_SHARE) -> list[Channel]:
        """Pick the layer's channels that fire most for this class, compared with the others."""
        values = self._responses[layer.tensor]
        in_class = np.array(
            [other == index for other, rows in self._choosing.items() for _ in rows]
        )
        gaps = values[in_class].mean(axis=0) - values[~in_class].mean(axis=0)
        leads = gaps / (values.std(axis=0) + 1e-12)
        most = max(int(share * layer.channels), min(FEW_CHANNELS, layer.channels // 2), 1)
        best = np.argsort(-leads, kind="stable")[:most]
        return [(layer.tensor, channel) for channel in np.sort(best[leads[best] > 0]).tolist()]

    def _last_step(self, index: int) -> list[Channel]:
        images = [(index, row) for row in self._choosing[index]]
        for share in LAST_STEP_SHARES:
            channels = self._selective(self._model.layers[-1], index, share)
            if self._kept(images, channels) <= HARMED:
                break
        return channels
