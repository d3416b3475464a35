"""Judge what the model's decisions prove about the meaning of the masks' values.

The decisions only choose among a few conventions. A mapping that was fitted freely would make a
model whose classes are swapped look right, so that is only ever suggested to the user.

A `table` counts pixels by the masks' value and the model's class: [values, classes].
"""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.data.masks.conventions import VOID_VALUES, Convention
from weaklink.decisions import NOTHING

# A value is taken for a class if this share of its pixels are.
MOSTLY = 0.6
# Void covers less of the images than this. A background usually covers more.
LARGEST_VOID = 0.3


def agreeing(table: Array, way: Convention) -> Array:
    """Mark each value to which the model gives its class more often than any other: [values]."""
    return np.asarray(table.any(axis=1) & (table.argmax(axis=1) == way.classes))


def is_borne_out(table: Array, way: Convention) -> bool:
    """Tell whether two classes or more agree, and half of the labelled values and their pixels."""
    classes = np.array(way.classes)
    agrees = agreeing(table, way)
    labelled = np.flatnonzero((classes != NOTHING) & table.any(axis=1))
    right = table[labelled, classes[labelled]].sum()
    return bool(
        len(set(classes[agrees])) > 1
        and 2 * agrees.sum() >= len(labelled)
        and 2 * right >= table[labelled].sum()
    )


def proved(table: Array, values: Sequence[int], ways: Sequence[Convention]) -> Convention | None:
    """Find the convention that the masks follow, or None if the user must say.

    A plain one stands however poor the model is, unless another explains the decisions better.
    """
    scores = [int(agreeing(table, way).sum()) for way in ways]
    top = max(scores, default=0)
    plain = next((place for place, way in enumerate(ways) if way.is_plain), None)
    # Any model agrees on one value, under one convention or another.
    if plain is not None and top <= max(scores[plain], 1):
        return ways[plain]
    if scores.count(top) != 1:
        return None
    best = ways[scores.index(top)]
    return best if is_borne_out(table, best) and not _hides_a_class(table, values, best) else None


def _hides_a_class(table: Array, values: Sequence[int], way: Convention) -> bool:
    """Tell whether a convention calls a value void that looks like a class.

    Such a value keeps getting one class, and either it is large or no other value has that class.
    The model may be wrong on it, and void would hide that.
    """
    for value, index, counts in zip(values, way.classes, table, strict=True):
        is_doubtful = index == NOTHING and value >= 0 and value not in VOID_VALUES
        if is_doubtful and counts.max() > MOSTLY * counts.sum():
            is_large = counts.sum() > LARGEST_VOID * table.sum()
            # Cityscapes' void values are things, such as tunnels, that a model takes for others.
            is_unclaimed = counts.argmax() not in way.classes and way.classes.count(NOTHING) <= 2
            if is_large or is_unclaimed:
                return True
    return False


def best_matching(table: Array) -> dict[int, tuple[int, float]]:
    """Pair values one to one with the classes that they overlap most: place -> (class, IoU)."""
    from scipy.optimize import linear_sum_assignment

    union = table.sum(axis=1, keepdims=True) + table.sum(axis=0) - table
    ious = table / np.maximum(union, 1)
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    return {int(place): (int(index), float(ious[place, index])) for place, index in pairs}


def suggested_classes(table: Array, values: Sequence[int]) -> list[int | None]:
    """Suggest for each value the class that the model gives it, NOTHING for void, or else None."""
    is_clear = table.max(axis=1) > MOSTLY * table.sum(axis=1)
    likeliest = table.argmax(axis=1).tolist()
    matched = {
        place
        for place, (index, _) in best_matching(table).items()
        if is_clear[place] and index == likeliest[place]
    }
    if len(matched) < 2:
        return [None] * len(values)
    has_every_class = len(matched) == table.shape[1]

    def suggested(place: int) -> int | None:
        if place in matched:
            return int(likeliest[place])
        # One value more than there are classes is a trimap's border, or another kind of void.
        if values[place] in VOID_VALUES or (has_every_class and len(values) == len(matched) + 1):
            return NOTHING
        return int(likeliest[place]) if has_every_class and is_clear[place] else None

    return [suggested(place) for place in range(len(values))]
