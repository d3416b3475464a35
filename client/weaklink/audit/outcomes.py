"""What the untouched model made of each image."""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.statistics import log_probabilities
from weaklink.subject.prepared import NO_LABEL
from weaklink.tasks.grader import Grader

# Only a classifier has these. With no labels, its prediction is its label.
CLASS_FIELDS = [
    ("label", "i4"),
    ("prediction", "i4"),
    ("runner_up", "i4"),
    # The top probability less the runner-up's.
    ("margin", "f8"),
    ("confidence", "f8"),
    ("label_probability", "f8"),
]
# `tasks.grader` defines the last three, and calls the very last `least_credit`. A classifier's
# weight is 1, and its credit 0 or 1.
OUTCOME = np.dtype(
    [("row", "i8"), *CLASS_FIELDS, ("weight", "f8"), ("credit", "f8"), ("chance", "f8")]
)


def outcomes(rows: Array, scores: Array, labels: Array, are_probabilities: bool) -> Array:
    """A classifier's OUTCOME per image. Of equal scores, the first wins."""
    each = np.arange(len(rows))
    probabilities = np.exp(log_probabilities(scores, are_probabilities))
    first = scores.argmax(axis=1)
    second = np.where(np.arange(scores.shape[1]) == first[:, None], -np.inf, scores).argmax(axis=1)
    result = of_predictions(rows, first, labels, scores.shape[1])
    result["runner_up"] = second
    result["confidence"] = probabilities[each, first]
    result["margin"] = probabilities[each, first] - probabilities[each, second]
    result["label_probability"] = probabilities[each, result["label"]]
    return result


def of_predictions(rows: Array, predictions: Array, labels: Array, classes: int) -> Array:
    """The same, as far as the top classes tell it. `labels` are those of all the data."""
    result = np.zeros(len(rows), OUTCOME)
    result["row"] = rows
    result["prediction"] = predictions
    result["label"] = np.where(labels[rows] == NO_LABEL, predictions, labels[rows])
    result["weight"] = 1
    result["credit"] = result["label"] == predictions
    result["chance"] = 1 / classes
    return result


def of_cases(rows: Sequence[int] | Array, cases: Sequence[Array], grader: Grader) -> Array:
    """For any other task, from each image's cases."""
    result = np.zeros(len(rows), OUTCOME)
    result["row"] = rows
    result["weight"] = [grader.weight(own) for own in cases]
    result["credit"] = [grader.credit(own) for own in cases]
    result["chance"] = [grader.least_credit(own) for own in cases]
    return result
