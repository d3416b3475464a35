"""The schedule of the ranking: as the images double, the field of channels halves."""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import Layer

# A drop is measured on at most this many images, unless more were swept.
MOST_IMAGES = 1000
# A round makes this many suppressions, until only the finalists are left.
ROUND_SUPPRESSIONS = 256
FINALISTS = 12
# A round that costs fewer multiply-adds than this keeps more channels, since it takes no time.
CHEAP_ROUND = 2e10
# On fewer images than this, flips are too rare to rank by.
FEWEST_FOR_DROPS = 16
# A finalist retires once this many others are each ahead of it by this many standard errors.
PODIUM = 6
CLEAR_LEAD = 1.28
FEWEST_TO_RETIRE = 64


def by_promise(shifts: Array, drops: Array, images: int) -> Array:
    """Orders some channels, the likeliest to be the worst first, and returns their places.

    A shift needs no flip, so it tells channels apart on very few images. The drop is what is
    sought. Once it can be trusted, a channel stands at the better of its two ranks.
    """
    by_shift = np.lexsort((-drops, -shifts))
    if images < FEWEST_FOR_DROPS:
        return by_shift
    shift_ranks = np.argsort(by_shift)
    drop_ranks = np.argsort(np.lexsort((-shifts, -drops)))
    return np.lexsort((drop_ranks, np.minimum(shift_ranks, drop_ranks)))


def field_size(costs: Array, images: int, next_images: int) -> int:
    """Says how many channels go on. `costs` has each one's for an image, the most promising first."""
    cheap = int(np.searchsorted(np.cumsum(costs) * next_images, CHEAP_ROUND))
    return min(max(ROUND_SUPPRESSIONS // images, FINALISTS, cheap), len(costs))


def is_outclassed(harms: Array) -> Array:
    """Marks the finalists that are clearly not among the worst few. `harms` is [channels, images].

    Two channels are compared image by image, since the same fragile images suffer from both.
    """
    if harms.shape[1] < FEWEST_TO_RETIRE:
        return np.zeros(len(harms), bool)
    gaps = harms[:, None] - harms[None]
    leads = gaps.sum(axis=2).round(9) > CLEAR_LEAD * np.linalg.norm(gaps, axis=2)
    return np.asarray(leads.sum(axis=0) >= PODIUM)


def expected_cost(layers: Sequence[Layer], swept: int, sweepable: int) -> float:
    """Predicts the multiply-adds of all the rounds."""
    # The worst channels tend to lie in the costliest layers.
    costs = np.full(sum(layer.channels for layer in layers), max(layer.cost for layer in layers))
    total = 0.0
    images = max(swept, 1)
    while (more := min(images, min(sweepable, MOST_IMAGES) - images)) > 0:
        total += more * costs[: field_size(costs, images, more)].sum()
        images += more
    return total
