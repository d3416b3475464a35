"""The scores that say how far to trust an answer."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from weaklink.arrays import Array

ScoreName = Literal["confidence", "margin", "log_margin", "entropy", "dropout"]
# It keeps the logarithm of a probability of 0 finite.
TINY = 1e-30


@dataclass(frozen=True)
class Score:
    # The first names it within a sentence, and the second defines it.
    words: str
    meaning: str
    # NumPy code that computes it from the probabilities `p`. It is empty if one pass is not enough.
    code: str
    # It is 1 if a higher score is more trusted, and -1 if a lower one is.
    sign: int = 1
    # Every image passes a threshold of this value.
    loosest: float = 0


SCORES: dict[ScoreName, Score] = {
    "confidence": Score("confidence", "the top probability", "p.max()"),
    "margin": Score(
        "margin", "the top probability less the second", "np.sort(p)[-1] - np.sort(p)[-2]"
    ),
    "log_margin": Score(
        "log margin",
        "the logarithm of the top probability over the second",
        f"np.log((np.sort(p)[-1] + {TINY}) / (np.sort(p)[-2] + {TINY}))",
    ),
    "entropy": Score(
        "entropy",
        "how evenly the probabilities are spread",
        f"-np.sum(p * np.log(p + {TINY}))",
        sign=-1,
        loosest=100,
    ),
    "dropout": Score(
        "variance under dropout",
        "how much the probabilities vary when channels are dropped at random",
        code="",
        sign=-1,
        loosest=1,
    ),
}


def one_pass_scores(class_scores: Array, are_probabilities: bool) -> dict[ScoreName, float]:
    """Score one image from its logits or probabilities, [classes], just as each score's code does."""
    values = class_scores.astype(np.float64)
    probabilities = values if are_probabilities else special.softmax(values)
    second, first = np.partition(probabilities, -2)[-2:].tolist()
    return {
        "confidence": first,
        "margin": first - second,
        "log_margin": math.log((first + TINY) / (second + TINY)),
        "entropy": float(-np.sum(probabilities * np.log(probabilities + TINY))),
    }
