"""Test whether a sample's predictions agree with its labels, and find how the labels are wrong."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.statistics import p_better
from weaklink.wording import listed

# Below this Cohen's kappa, predictions say next to nothing about the labels.
NEAR_CHANCE = 0.15
# A p-value below this is strong evidence.
STRONG = 1e-3


def chance(labels: Array, predictions: Array, classes: int) -> float:
    """Compute the accuracy that these predictions would have if dealt to the images at random."""
    shares = [np.bincount(x, minlength=classes) / len(x) for x in (labels, predictions)]
    return max(1 / classes, float(shares[0] @ shares[1]) if len(set(labels)) > 1 else 0)


def near_chance(labels: Array, predictions: Array, classes: int) -> bool:
    """Tell whether the accuracy is so low that chance could explain it."""
    right = int((labels == predictions).sum())
    level = chance(labels, predictions, classes)
    if right == len(labels):
        return False
    lucky = len(labels) >= 30 and special.bdtrc(right - 1, len(labels), level) > 0.01
    return bool(right / len(labels) - level < NEAR_CHANCE * (1 - level) or lucky)


def grouping(labels: Array, predictions: Array) -> float:
    """Measure how much more often two images share a prediction if they share a label: -1 to 1."""
    pairs = np.triu_indices(len(labels), 1)
    same_label = np.equal.outer(labels, labels)[pairs]
    same_prediction = np.equal.outer(predictions, predictions)[pairs]
    within = same_prediction[same_label].sum() / max(same_label.sum(), 1)
    return float(within - same_prediction[~same_label].sum() / max((~same_label).sum(), 1))


def mislabelling(labels: Array, predictions: Array, names: Sequence[str]) -> str:
    """Say how the labels look shifted or permuted. The text is empty if they do not."""
    right = labels == predictions
    for offset in (1, -1):
        shifted = (labels + offset) % len(names) == predictions
        if _clearly_better(shifted, right) and _all_agree(labels, shifted, right):
            return (
                f"The labels look shifted by one: accuracy is {right.mean():.0%} as they are, and "
                f"{shifted.mean():.0%} with {offset:+d} added to every class index"
            )
    favourite = _favourites(labels, predictions)
    moved = {label: other for label, other in favourite.items() if label != other}
    # One class may really be taken for another. Classes that trade places are mislabelled.
    suspects = exchanged_classes(labels, predictions)
    distinct = len(set(moved.values())) > len(favourite) * 0.7
    if distinct and len(moved) > 2:
        suspects = list(moved)
    # A class's favourite is right on one image by construction, so that one does not count.
    hits = predictions == np.array([favourite[label] for label in labels])
    counted = np.isin(labels, suspects)
    for label in suspects:
        counted[np.flatnonzero(hits & (labels == label))[0]] = False
    if not (counted.any() and _clearly_better(hits[counted], right[counted])):
        suspects = _swapped_pair(labels, predictions, moved)
    if not suspects:
        return ""
    pairs = listed(f"{names[label]!r} as {names[moved[label]]!r}" for label in sorted(suspects))
    kind = "permuted, with two classes swapped" if len(suspects) == 2 else "permuted"
    fault = f"The labels look {kind}: images keep getting the output of another class ({pairs})"
    if len(set(favourite.values())) == len(names):
        order = (names[label] for label in sorted(favourite, key=favourite.__getitem__))
        return f"{fault}. The outputs seem to be in this order: {listed(order, 30)}"
    return fault


def _favourites(labels: Array, predictions: Array) -> dict[int, int]:
    """Find each label's favourite: the class that its images are most often given."""
    return {int(x): int(np.bincount(predictions[labels == x]).argmax()) for x in set(labels)}


def exchanged_classes(labels: Array, predictions: Array) -> list[int]:
    """Find the labels to which following the favourites leads back, by way of other classes."""
    moved = {x: other for x, other in _favourites(labels, predictions).items() if x != other}
    return [label for label in moved if label in _orbit(moved, label)]


def _swapped_pair(labels: Array, predictions: Array, moved: dict[int, int]) -> list[int]:
    """Find two classes that trade places far more often than the model errs elsewhere.

    This needs only a few images of each, if the other classes show that the model is good.
    """
    for first, second in moved.items():
        in_pair = np.isin(labels, (first, second))
        if moved.get(second) != first or in_pair.all():
            continue
        right = labels == predictions
        traded = (predictions == first + second - labels) & in_pair
        errors_elsewhere = (np.sum(~right & ~in_pair) + 1) / (np.sum(~in_pair) + 2)
        honest_rate = np.clip(1.5 * errors_elsewhere, 0.15, 0.5)
        p = special.bdtrc(traded.sum() - 1, in_pair.sum(), honest_rate) * len(set(labels))
        if p < 0.01 and p_better(traded, right & in_pair) < 0.07:
            return [first, second]
    return []


def _clearly_better(new: Array, old: Array) -> bool:
    return bool(new.mean() > max(0.35, 2 * old.mean()) and p_better(new, old) < STRONG)


def _all_agree(labels: Array, new: Array, old: Array) -> bool:
    """Tell whether the gain is spread over the classes, and is not one class's confusion."""
    gains = [new[labels == label].sum() > old[labels == label].sum() for label in set(labels)]
    return len(set(labels)) > 2 and bool(np.mean(gains) > 0.5)


def _orbit(moved: dict[int, int], label: int) -> set[int]:
    """Find the classes to which following the favourites leads from a label."""
    seen: set[int] = set()
    while label in moved and (label := moved[label]) not in seen:
        seen.add(label)
    return seen
