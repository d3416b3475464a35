"""The control for a repair or a steering: change no channel, and add a plain bias to the logits."""

import numpy as np

from weaklink.arrays import Array
from weaklink.repair.attempts import Baseline
from weaklink.repair.samples import Sample
from weaklink.statistics import cautious_loss

# A bias that mends failures is tried at these sizes.
SIZES = np.geomspace(0.05, 100, 60)
# A bias that moves predictions raises their target by one of these shares, and lowers their source
# by the rest.
RAISED_SHARES = (1.0, 0.75, 0.5, 0.25)


def bias_that_mends(baseline: Baseline, budget: float) -> Array:
    """Find the smallest bias [classes] that mends most failures within the budget.

    It lowers the classes that the failures are given, and perhaps raises those that they should have.
    """
    images = baseline.images
    logs = baseline.logs
    classes = logs.failures.shape[1]
    wrong = np.bincount(logs.failures.argmax(axis=1), minlength=classes)
    right = np.bincount(images.failures.labels, minlength=classes)
    directions = [counts / np.abs(counts).max(initial=1) for counts in (-wrong, right - wrong)]
    biases = [np.zeros(classes), *(size * direction for size in SIZES for direction in directions)]
    was_right = images.ordinary.is_right(logs.ordinary)

    def share_mended(bias: Array) -> float:
        loss = cautious_loss(was_right, images.ordinary.is_right(logs.ordinary + bias))
        return images.failures.accuracy(logs.failures + bias) if loss <= budget else -1

    return max(biases, key=share_mended)


def bias_that_moves(sample: Sample, logs: Array, source: int, target: int, count: int) -> Array:
    """Find the bias [classes] that moves so many predictions to the target, and keeps most accuracy."""
    classes = logs.shape[1]
    if not count:
        return np.zeros(classes)
    movable = logs[logs.argmax(axis=1) == source]
    # An image moves once the target has passed every other class.
    is_rival = np.arange(classes) != target
    gaps = movable[:, is_rival] - movable[:, [target]]
    biases = list[Array]()
    for raised in RAISED_SHARES:
        direction = np.zeros(classes)
        direction[[target, source]] = raised, raised - 1
        needed = (gaps / (raised - direction[is_rival])).max(axis=1)
        biases.append(direction * (np.sort(needed)[:count][-1] + 1e-9))
    return max(biases, key=lambda bias: sample.accuracy(logs + bias))


def by_class(bias: Array) -> dict[int, float]:
    """List a bias as a record does, without the classes that it leaves alone."""
    return {index: float(bias[index]) for index in np.flatnonzero(bias).tolist()}
