"""Find how precise a measure is, and how it differs between two models, by the jackknife.

The images are dealt into groups, and the measure is worked out again with each group left out. An
image that both models saw is in the same group for both, so the difference is paired on the images
that they share, and is unpaired on the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.tasks.measures import Measure, class_mean
from weaklink.wording import points

MOST_GROUPS = 40
# A figure that changes by less than this, as an IoU does by rounding, is no better and no worse.
NOTICEABLE = 0.01


@dataclass(frozen=True)
class Estimate:
    """A figure of one model, such as its mAP."""

    value: float
    standard_error: float
    # How many images hold a target.
    images: int


@dataclass(frozen=True)
class Difference:
    """A figure of an old model and of a new one. A loss is a fall."""

    before: float
    after: float
    standard_error: float
    # How many images hold a target, for the model that saw fewer.
    images: int
    # The least loss that is left when any one group is left out.
    least_loss: float

    @property
    def loss(self) -> float:
        return self.before - self.after

    @property
    def hangs_on_one_image(self) -> bool:
        return self.least_loss <= NOTICEABLE

    @property
    def description(self) -> str:
        error = points(self.standard_error)
        return f"it fell by {points(self.loss)} points, with a standard error of {error}"

    @property
    def p(self) -> float:
        """The test is Student's, one-sided. It never gives less than a sign test of the images could."""
        if self.images < 2:
            return 1.0
        freedom = min(self.images, MOST_GROUPS) - 1
        t = self.loss / max(self.standard_error, 1e-12)
        return max(float(special.stdtr(freedom, -t)), 0.5**self.images)


@dataclass(frozen=True)
class Differences:
    # The mean over the classes. It is None if either model's images hold no target.
    mean: Difference | None
    # The classes that the labels of both hold, by the new model's numbers.
    classes: dict[int, Difference]


def estimate(measure: Measure, keys: Array) -> Estimate | None:
    """Estimates the mean over the classes, if there is a target. `keys` has each image's hash."""
    is_kept = np.ones(measure.images, bool)
    if not (images := int(measure.holders(is_kept)[-1])):
        return None
    (groups,), count = _grouped(keys)
    whole, left_out = _jackknifed(measure, is_kept, groups, count)
    return Estimate(float(whole[-1]), float(_standard_errors(whole, left_out)[-1]), images)


def differences(
    old: Measure,
    new: Measure,
    keys: tuple[Array, Array],
    only_shared: bool = False,
    renumbered: Array | None = None,
) -> Differences:
    """Compares two models' figures, in each class and in their mean.

    `keys` has the hashes of each one's images, and `renumbered` leads from old classes to new ones.
    """
    (old_groups, new_groups), count = _grouped(*keys)
    shared = set(keys[0]) & set(keys[1])
    old_kept = np.array([key in shared or not only_shared for key in keys[0]])
    new_kept = np.array([key in shared or not only_shared for key in keys[1]])
    old_order = np.arange(old.classes) if renumbered is None else np.argsort(renumbered)
    # The mean comes last, after the classes.
    columns = np.append(old_order, old.classes)

    before, old_left_out = _jackknifed(old, old_kept, old_groups, count)
    before = before[columns]
    after, new_left_out = _jackknifed(new, new_kept, new_groups, count)
    losses = old_left_out[:, columns] - new_left_out
    standard_errors = _standard_errors(before - after, losses)
    least_losses = np.nan_to_num(losses).min(axis=0)
    images = np.minimum(old.holders(old_kept)[columns], new.holders(new_kept))
    by_column = {
        column: Difference(
            float(before[column]),
            float(after[column]),
            float(standard_errors[column]),
            int(images[column]),
            float(least_losses[column]),
        )
        for column in np.flatnonzero(images).tolist()
    }
    return Differences(by_column.pop(new.classes, None), by_column)


def _grouped(*keys: Array) -> tuple[list[Array], int]:
    """Deals the images into groups, and counts those. Hashes sort at random, so no seed is needed."""
    ranks = {key: rank for rank, key in enumerate(sorted(set().union(*keys)))}
    count = min(len(ranks), MOST_GROUPS)
    return [np.array([ranks[key] % count for key in hashes]) for hashes in keys], count


def _jackknifed(measure: Measure, is_kept: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """Works out each class's figure and then their mean: [classes + 1] and [groups, classes + 1].

    The first is on all the kept images, and each row of the second leaves one group out.
    """

    def figures(is_used: Array) -> Array:
        per_class = measure.per_class(is_used)
        return np.append(per_class, class_mean(per_class))

    left_out = [figures(is_kept & (groups != group)) for group in range(count)]
    return figures(is_kept), np.array(left_out)


def _standard_errors(whole: Array, left_out: Array) -> Array:
    """Where leaving a group out leaves nothing to measure, that says nothing of the spread."""
    known = np.where(np.isnan(left_out), whole, left_out)
    return np.asarray(np.sqrt((len(known) - 1) * known.var(axis=0)))
