"""Grade a classifier. Each image has one target and one decision, and its credit is 0 or 1.

That one case fits in the image's OUTCOME. So this grader takes many images at once, and keeps
nothing else for each.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.statistics import log_probabilities
from weaklink.tasks.cases import OUTCOME, SCORE_COLUMNS, Graded, new_cases
from weaklink.tasks.fit import LABEL_NOISE, Fit
from weaklink.tasks.grader import GradedFlips, Grader, LabelledData

# Scores are recalibrated by dividing their logarithms by each of these.
TEMPERATURES = np.geomspace(1 / 4, 4, 9)


class ClassGrader(Grader):
    # An image holds only one label.
    telling_images = 64
    gives_partial_credit = False

    def grade(self, decisions: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        return Graded(_class_cases(labels.classes, decisions.classes))

    def grade_images(
        self,
        data: LabelledData,
        rows: Array,
        decisions: Sequence[Decisions],
        clean: Sequence[Decisions],
    ) -> tuple[Array, dict[int, Graded]]:
        predictions = top_classes(decisions)
        outcomes = class_outcomes(rows, predictions, data.labels, self.classes, top_classes(clean))
        images = np.arange(len(rows))
        scores = np.array([image.scores for image in decisions])
        logs = log_probabilities(scores, self._are_probabilities)
        scores[images, predictions] = -np.inf
        outcomes["runner_up"] = scores.argmax(axis=1)
        outcomes["confidence"] = np.exp(logs[images, predictions])
        outcomes["margin"] = outcomes["confidence"] - np.exp(logs[images, outcomes["runner_up"]])
        outcomes["label_probability"] = np.exp(logs[images, outcomes["label"]])
        return outcomes, {}

    def all_cases(self, outcomes: Array, graded: dict[int, Graded]) -> tuple[Array, Array]:
        cases = _class_cases(outcomes["label"], outcomes["prediction"])
        for name in SCORE_COLUMNS:
            cases[name] = outcomes[name]
        return outcomes["row"], cases

    def decisions_in(self, outcomes: Array) -> list[Decisions]:
        return [Decisions(classes, np.empty(0)) for classes in outcomes["prediction"][:, None]]

    def grade_flips(
        self,
        data: LabelledData,
        rows: Array,
        clean: Sequence[Decisions],
        flips: Array,
        suppressions: Array,
    ) -> GradedFlips:
        outcomes, _ = self.grade_images(data, rows, clean, clean)
        labels = outcomes["label"][flips["image"]]
        harms = class_harms(labels, flips["before"], flips["after"])
        return GradedFlips(outcomes, labels, harms, flips["box"])

    def count_changes(self, decisions: Sequence[Decisions], clean: Sequence[Decisions]) -> int:
        return int(np.sum(top_classes(decisions) != top_classes(clean)))

    def mistakes(self, rows: Array, cases: Array) -> Array:
        """Lists the mistakes in the order of their classes, and not of their images."""
        mistakes = super().mistakes(rows, cases)
        return mistakes[np.argsort(mistakes[:, 1])]

    def fit(self, decisions: Sequence[Decisions], labels: Sequence[Decisions]) -> Fit:
        wanted = top_classes(labels)
        scores = np.array([image.scores for image in decisions])
        logs = log_probabilities(scores, self._are_probabilities)
        images = np.arange(len(decisions))
        likelihoods = np.stack(
            [special.softmax(logs / heat, axis=1)[images, wanted] for heat in TEMPERATURES], axis=1
        )
        return Fit(
            losses=-np.log((1 - LABEL_NOISE) * likelihoods + LABEL_NOISE / self.classes),
            credits=1.0 * (top_classes(decisions) == wanted),
            weights=np.ones(len(images)),
            chances=np.full(len(images), 1 / self.classes),
        )


def top_classes(decisions: Sequence[Decisions]) -> Array:
    """Returns the one class of each image: [images]."""
    return np.concatenate([image.classes for image in decisions])


def class_outcomes(
    rows: Array, predictions: Array, labels: Array, classes: int, stand_ins: Array | None = None
) -> Array:
    """Makes OUTCOMEs from the top classes alone, so that they lack the probabilities.

    `labels` covers all the data. An image with none gets its stand-in, or else its own prediction.
    """
    stand_ins = predictions if stand_ins is None else stand_ins
    outcomes = np.zeros(len(rows), OUTCOME)
    outcomes["row"] = rows
    outcomes["prediction"] = predictions
    outcomes["label"] = np.where(labels[rows] == NOTHING, stand_ins, labels[rows])
    outcomes["weight"] = 1
    outcomes["credit"] = outcomes["label"] == predictions
    outcomes["chance"] = 1 / classes
    return outcomes


def class_harms(labels: Array, before: Array, after: Array) -> Array:
    """Gives each flip a harm of 1 if it is a violation, -1 if it is a correction, and else 0."""
    return np.asarray((before == labels).astype(float) - (after == labels))


def _class_cases(labels: Array, predictions: Array) -> Array:
    cases = new_cases(len(labels))
    cases["decision"] = cases["target"] = 0
    cases["label"] = labels
    cases["prediction"] = predictions
    return cases
