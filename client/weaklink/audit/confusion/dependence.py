"""The channels that one class alone depends on. No model is run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import Flips, pair_number, split_pair
from weaklink.audit.schema import Dependence
from weaklink.layers import Layer

# A class depends on a channel that costs it this many right answers, and this share of them...
FEWEST_LOST = 3
LEAST_SHARE = 0.1
# ... and does so alone if the others together lose this many times less, and none of them half as much.
ALONE_FACTOR = 4
LISTED = 3


def dependences(flips: Flips, layers: Sequence[Layer], right: Array) -> dict[int, list[Dependence]]:
    """By class, the costliest first. `right` counts each class's right answers among the swept."""
    flips = flips.of_kind("violation")
    flips = flips[(flips.label >= 0) & (flips.harm > 0)]
    channels, which, totals = np.unique(
        pair_number(flips.layer, flips.channel), return_inverse=True, return_counts=True
    )
    pairs, counts = np.unique(pair_number(which, flips.label), return_counts=True)
    numbers, labels = np.reshape(list(map(split_pair, pairs)), (-1, 2)).astype(int).T
    shares = np.where(counts >= FEWEST_LOST, counts / np.maximum(right[labels], 1), 0)
    highest = np.zeros(len(channels))
    np.maximum.at(highest, numbers, shares)
    # For each channel, the classes that lose at least half as much as the one that loses most.
    sufferers = np.bincount(numbers, shares >= highest[numbers] / 2, len(channels))
    is_alone = (shares == highest[numbers]) & (sufferers[numbers] == 1)

    found = defaultdict(list)
    for place in np.argsort(-counts, kind="stable")[: np.sum(counts >= FEWEST_LOST)]:
        number, label = split_pair(pairs[place])
        lost = int(counts[place])
        others_share = (totals[number] - lost) / max(right.sum() - right[label], 1)
        if is_alone[place] and shares[place] >= max(LEAST_SHARE, ALONE_FACTOR * others_share):
            layer, index = split_pair(channels[number])
            channel = layers[layer].tensor, index
            found[label].append(
                Dependence(
                    channel=channel, lost=lost, right=right[label], others_share=others_share
                )
            )
    return {label: own[:LISTED] for label, own in found.items()}
