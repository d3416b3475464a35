"""The control for a repair: change no channel, and add a plain bias to the logits."""

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.repair.attempts import Baseline
from weaklink.repair.samples import OrdinaryLogs

SIZES = np.geomspace(0.05, 100, 60)


def plain_bias(baseline: Baseline, budget: float) -> Array:
    """The least that mends most failures within the budget.

    It lowers the classes that the failures are given, and perhaps raises those that they should have.
    """
    classes = baseline.failures.shape[1]
    wrong = np.bincount(baseline.failures.argmax(axis=1), minlength=classes)
    right = np.bincount(baseline.samples.failures.labels, minlength=classes)
    directions = [x / np.abs(x).max(initial=1) for x in (-wrong, right - wrong)]
    biases = [np.zeros(classes), *(size * direction for size in SIZES for direction in directions)]

    def fixed(bias: Array) -> float:
        def biased(logs: Array) -> Array:
            return np.asarray(special.log_softmax(logs + bias, axis=1))

        ordinary = OrdinaryLogs(
            biased(baseline.ordinary.as_they_come), biased(baseline.ordinary.covered)
        )
        attempt = baseline.attempt({}, biased(baseline.failures), ordinary)
        return attempt.fixed if attempt.loss <= budget else -1

    return max(biases, key=fixed)
