"""Grade a multi-label model.

An image's credit is the labels that are rightly on, out of those that are on or should be. So a
label that comes on wrongly costs as a lost one does, and the many that stay off earn nothing.
"""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.tasks.cases import Graded, is_found, is_target, new_cases
from weaklink.tasks.fit import LABEL_NOISE, recalibrated
from weaklink.tasks.grader import Grader
from weaklink.tasks.measures import Measure, Ratio


class LabelGrader(Grader):
    metric_name = measure_name = "mean F1"

    def grade(self, decisions: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        classes = np.union1d(decisions.classes, labels.classes).astype(int)
        is_labelled = np.isin(classes, labels.classes)
        cases = new_cases(len(classes))
        cases["decision"] = classes
        cases["target"] = cases["label"] = np.where(is_labelled, classes, NOTHING)
        cases["prediction"] = np.where(np.isin(classes, decisions.classes), classes, NOTHING)
        # A saved run keeps no probabilities.
        if len(decisions.scores) == self.classes:
            probabilities = decisions.scores[classes]
            cases["confidence"] = np.maximum(probabilities, 1 - probabilities)
            cases["margin"] = np.abs(2 * probabilities - 1)
            cases["label_probability"] = np.where(is_labelled, probabilities, 1 - probabilities)
        return Graded(cases)

    def flip_targets(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        targets = np.where(np.isin(flips["decision"], labels.classes), flips["decision"], NOTHING)
        return targets, targets

    def weight(self, cases: Array) -> float:
        return 1.0

    def credit(self, cases: Array) -> float:
        return float(is_found(cases).mean()) if len(cases) else 1.0

    def chance(self, cases: Array) -> float:
        """A model that ignores the image turns every label on, or none if none should be."""
        return float(is_target(cases).sum() / self.classes) or 1.0

    def harms(
        self, flips: Array, suppressions: Array, cases: Array, labels: Array, targets: Array
    ) -> Array:
        """The flips of one suppression share its cost evenly."""
        _, suppressions, sizes = np.unique(suppressions, return_inverse=True, return_counts=True)
        turned_on = np.where(flips["after"] == NOTHING, -1, 1)
        found = is_found(cases).sum() + np.bincount(suppressions, turned_on * (targets >= 0))
        involved = len(cases) + np.bincount(suppressions, turned_on * (targets < 0))
        credits = np.where(involved > 0, found / np.maximum(involved, 1), 1)
        return np.asarray(((self.credit(cases) - credits) / sizes)[suppressions])

    def measure(self, graded: Sequence[Graded]) -> Measure:
        """F1 is twice the hits, over the labels that are on plus those that should be."""

        def terms(cases: Array) -> tuple[Array, Array]:
            return 2.0 * is_found(cases), 1.0 + is_found(cases)

        return Ratio(graded, self.classes, terms, needs_target=True)

    def losses(self, decisions: Decisions, labels: Decisions) -> Array:
        is_labelled = np.isin(np.arange(self.classes), labels.classes)
        scores = recalibrated(decisions.scores)
        likelihoods = np.where(is_labelled, scores, 1 - scores)
        return np.asarray(-np.log((1 - LABEL_NOISE) * likelihoods + LABEL_NOISE / 2).sum(axis=1))
