"""Grade a classifier. Each image has one target and one decision, and its credit is 0 or 1."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.decisions import Decisions
from weaklink.statistics import log_probabilities
from weaklink.tasks.grader import (
    LABEL_NOISE,
    Fit,
    Graded,
    Grader,
    is_found,
    joined,
    new_cases,
    targets_of,
)
from weaklink.tasks.measures import Measure, Parts, Ratio

# Scores are recalibrated by dividing their logarithms by each of these.
TEMPERATURES = np.geomspace(1 / 4, 4, 9)


class ClassGrader(Grader):
    metric_name = measure_name = "mean recall"
    # An image holds only one label.
    telling_images = 64

    def grade(self, found: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        cases = new_cases(1)
        cases["decision"] = cases["target"] = 0
        cases["label"] = labels.classes
        cases["prediction"] = found.classes
        return Graded(cases)

    def about(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        return np.full(len(flips), labels.classes[0]), np.zeros(len(flips), int)

    def chance(self, cases: Array) -> float:
        return 1 / self.classes

    def measure(self, graded: Sequence[Graded]) -> Measure:
        images, cases = joined([image.cases for image in graded])
        parts = Parts(images, cases["label"], 1.0 * is_found(cases), np.ones(len(cases)))
        return Ratio(len(graded), self.classes, targets_of(graded), parts, needs_target=True)

    def fit(self, found: Sequence[Decisions], labels: Sequence[Decisions]) -> Fit:
        """It takes all the images at once, since a classifier is tried on hundreds of them."""
        wanted = top_classes(labels)
        logs = log_probabilities(np.stack([x.scores for x in found]), self._are_probabilities)
        each = np.arange(len(found))
        likelihoods = np.stack(
            [special.softmax(logs / heat, axis=1)[each, wanted] for heat in TEMPERATURES], axis=1
        )
        return Fit(
            losses=-np.log((1 - LABEL_NOISE) * likelihoods + LABEL_NOISE / self.classes),
            credits=1.0 * (top_classes(found) == wanted),
            weights=np.ones(len(found)),
            chances=np.full(len(found), 1 / self.classes),
        )


def top_classes(found: Sequence[Decisions]) -> Array:
    """The one class of each image: [images]."""
    return np.concatenate([image.classes for image in found])
