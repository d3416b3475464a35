"""What the untouched model made of each image."""

import numpy as np

from weaklink.arrays import Array
from weaklink.statistics import log_probabilities

OUTCOME = np.dtype(
    [
        ("row", np.int64),
        ("prediction", np.int32),
        ("runner_up", np.int32),
        # The top probability less the runner-up's.
        ("margin", np.float64),
        ("confidence", np.float64),
        ("label_probability", np.float64),
    ]
)


def outcomes(rows: Array, scores: Array, labels: Array, are_probabilities: bool) -> Array:
    """An OUTCOME per image. Of equal scores, the first wins."""
    each = np.arange(len(rows))
    result = np.empty(len(rows), OUTCOME)
    probabilities = np.exp(log_probabilities(scores, are_probabilities))
    first = scores.argmax(axis=1)
    second = np.where(np.arange(scores.shape[1]) == first[:, None], -np.inf, scores).argmax(axis=1)
    result["row"] = rows
    result["prediction"] = first
    result["runner_up"] = second
    result["confidence"] = probabilities[each, first]
    result["margin"] = probabilities[each, first] - probabilities[each, second]
    result["label_probability"] = probabilities[each, labels[rows]]
    return result
