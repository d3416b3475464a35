"""TCAV (Kim and others, 2018): whether more of a concept would move the model towards a class.

A concept's vector points from random segments to its own. Its score is the share of the images in
which the first class's logit, less the second's, rises along that vector.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink import remote
from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Layer
from weaklink.model import Model

# How many vectors are drawn for a concept, and for the random ones that it must beat.
DRAWS = 50
RANDOM_DRAWS = 500


def margin_slopes(
    model: Model,
    layer: Layer,
    inputs: Inputs,
    pair: tuple[int, int],
    advance: Callable[[int], None],
) -> Array:
    """Measure how the first logit less the second rises with each channel: [images, channels].

    A gain's gradient sums the slope times (activation - fill) over the positions. So those for
    fills of 0 and 1 differ by the plain sum of the slopes.
    """
    # The service differentiates the negative of these weights on the log-probabilities.
    targets = np.zeros((1, model.classes), np.float32)
    targets[0, list(pair)] = -1, 1
    ones = np.ones(layer.channels, np.float32)

    def at_gains(row: int, fill: float) -> Array:
        filled = model.using([layer]).filled({layer.tensor: fill * ones})
        image = inputs.subset([row])
        _, gradients = remote.get_gain_gradients(filled, image, {layer.tensor: ones}, targets)
        return gradients[layer.tensor]

    slopes = []
    for row in range(inputs.count):
        slopes.append(at_gains(row, 0) - at_gains(row, 1))
        advance(1)
    return np.array(slopes)


@dataclass(frozen=True)
class Tcav:
    """The test of one concept."""

    # A score above a half, and a slope above 0, mean that the concept speaks for the first class.
    score: float
    slope: float
    # The p-value of its scores against those of random groups of its size.
    p: float


def tcav(points: Array, members: Array, slopes: Array, generator: np.random.Generator) -> Tcav:
    """Test one concept. `points` are all the segments' directions, and `members` are its rows."""
    # A vector is a difference of means, so its slopes are those of the segments, averaged.
    by_segment = points @ slopes.T
    everyone = np.arange(len(points))

    def scores(rows: Array, draws: int) -> Array:
        drawn = generator.choice(rows, (draws, len(members)))
        random = generator.choice(everyone, (draws, len(members)))
        rises = by_segment[drawn].mean(axis=1) - by_segment[random].mean(axis=1)
        return np.asarray(np.mean((np.sign(rises) + 1) / 2, axis=1))

    concept_scores = scores(members, DRAWS)
    slope = by_segment[members].mean() - by_segment.mean()
    p = _welch(concept_scores, scores(everyone, RANDOM_DRAWS))
    return Tcav(float(concept_scores.mean()), float(slope), p)


def _welch(first: Array, second: Array) -> float:
    """Give the two-sided p-value of Welch's test, with the smaller sample's degrees of freedom."""
    spread = np.sqrt(first.var(ddof=1) / len(first) + second.var(ddof=1) / len(second))
    t = abs(first.mean() - second.mean()) / max(spread, 1e-12)
    return float(2 * special.stdtr(min(len(first), len(second)) - 1, -t))
