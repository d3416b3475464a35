"""The channels that one class alone depends on. No model is run."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import Flips, pair_number, split_pair
from weaklink.audit.schema import Dependence
from weaklink.layers import Layer

# A class depends on a channel that costs it this many right answers, and this share of them.
FEWEST_LOST = 3
LEAST_SHARE = 0.1
# It does so alone if the others together lose this many times less, in number and as a share, ...
ALL_OTHERS_FACTOR = 4
# ... and each of them a share that is this many times smaller.
EACH_OTHER_FACTOR = 2
LISTED = 3


def dependences(
    flips: Flips, layers: Sequence[Layer], cases: pa.Table
) -> dict[int, list[Dependence]]:
    """Lists the channels that each class alone depends on, the costliest first."""
    right = _right_answers(cases)
    flips = flips.of_kind("violation")
    flips = flips[(flips.label >= 0) & (flips.harm > 0)]
    channels = pair_number(flips.layer, flips.channel)
    order = np.argsort(channels, kind="stable")
    numbers, starts = np.unique(channels[order], return_index=True)

    by_class = defaultdict(list)
    for number, labels in zip(numbers, np.split(flips.label[order], starts[1:]), strict=False):
        lost = np.bincount(labels, minlength=len(right))
        label = int(lost.argmax())
        others_share = (lost.sum() - lost[label]) / max(right.sum() - right[label], 1)
        if _loses_alone(label, lost, lost / np.maximum(right, 1), others_share):
            layer, index = split_pair(number)
            by_class[label].append(
                Dependence(
                    channel=(layers[layer].tensor, index),
                    lost=lost[label],
                    right=right[label],
                    others_share=others_share,
                )
            )
    for listed in by_class.values():
        listed.sort(key=lambda dependence: -dependence.lost)
    return {label: listed[:LISTED] for label, listed in by_class.items()}


def _right_answers(cases: pa.Table) -> Array:
    """Counts by class the targets that the untouched model gets right on the swept images."""
    labels = cases["label"].to_numpy()
    is_right = (labels == cases["prediction"].to_numpy()) & (cases["split"].to_numpy() == "swept")
    if "target" in cases.column_names:
        is_right &= cases["target"].to_numpy() >= 0
    return np.bincount(labels[is_right], minlength=labels.max(initial=0) + 1)


def _loses_alone(label: int, lost: Array, shares: Array, others_share: float) -> bool:
    """Says whether a channel harms only this class. It takes `lost` and `shares` from each class."""
    if lost[label] < FEWEST_LOST or shares[label] < LEAST_SHARE:
        return False
    return bool(
        ALL_OTHERS_FACTOR * np.delete(lost, label).sum() <= lost[label]
        and ALL_OTHERS_FACTOR * others_share <= shares[label]
        and EACH_OTHER_FACTOR * np.delete(shares, label).max(initial=0) < shares[label]
    )
