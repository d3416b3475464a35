"""How precise a measure is, and how it differs between two models, by the jackknife.

The images are dealt into groups, and the measure is worked out again with each group left out. An
image that both models saw is in the same group for both, so the difference is paired on the images
that they share, and is unpaired on the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.tasks.measures import Measure, class_mean

MOST_GROUPS = 40


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float
    # The images that hold a target.
    images: int


@dataclass(frozen=True)
class Difference:
    """A figure of an old model and of a new one. A loss is a fall."""

    before: float
    after: float
    standard_error: float
    # The images that hold a target, for the model that saw fewer.
    images: int
    # The least loss that is left when any one group is left out.
    least_loss: float

    @property
    def loss(self) -> float:
        return self.before - self.after

    @property
    def p(self) -> float:
        """One-sided, by Student's t. It is never below what a sign test of the images could give."""
        if self.images < 2:
            return 1.0
        freedom = min(self.images, MOST_GROUPS) - 1
        t = self.loss / max(self.standard_error, 1e-12)
        return max(float(special.stdtr(freedom, -t)), 0.5**self.images)


@dataclass(frozen=True)
class Differences:
    # None if either model's images hold no target.
    mean: Difference | None
    # By the new model's numbers, for the classes that the labels of both hold.
    classes: dict[int, Difference]


def estimate(measure: Measure, keys: Array) -> Estimate | None:
    """The mean over the classes. `keys` has a hash of each image. None if there is no target."""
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
    """`keys` has a hash of each image of either. `renumbered` leads from old classes to new ones."""
    (old_groups, new_groups), count = _grouped(*keys)
    shared = set(keys[0]) & set(keys[1])
    old_kept, new_kept = (np.array([x in shared or not only_shared for x in own]) for own in keys)
    old_order = np.arange(old.classes) if renumbered is None else np.argsort(renumbered)
    # The mean comes last, after the classes.
    columns = np.append(old_order, old.classes)

    before, old_left_out = (x[..., columns] for x in _jackknifed(old, old_kept, old_groups, count))
    after, new_left_out = _jackknifed(new, new_kept, new_groups, count)
    losses = old_left_out - new_left_out
    standard_errors = _standard_errors(before - after, losses)
    least_losses = np.nan_to_num(losses).min(axis=0)
    images = np.minimum(old.holders(old_kept)[columns], new.holders(new_kept))
    found = {
        column: Difference(
            float(before[column]),
            float(after[column]),
            float(standard_errors[column]),
            int(images[column]),
            float(least_losses[column]),
        )
        for column in np.flatnonzero(images).tolist()
    }
    return Differences(found.pop(new.classes, None), found)


def _grouped(*keys: Array) -> tuple[list[Array], int]:
    """The group of each image, and how many there are. Hashes sort at random, so no seed is needed."""
    ranks = {key: rank for rank, key in enumerate(sorted(set().union(*keys)))}
    count = min(len(ranks), MOST_GROUPS)
    return [np.array([ranks[key] % count for key in own]) for own in keys], count


def _jackknifed(measure: Measure, is_kept: Array, groups: Array, count: int) -> tuple[Array, Array]:
    """Each class's figure and then their mean: [classes + 1]; and the same for each group left out."""

    def figures(is_used: Array) -> Array:
        per_class = measure.per_class(is_used)
        return np.append(per_class, class_mean(per_class))

    left_out = [figures(is_kept & (groups != group)) for group in range(count)]
    return figures(is_kept), np.array(left_out)


def _standard_errors(whole: Array, left_out: Array) -> Array:
    """Where leaving a group out leaves nothing to measure, that says nothing of the spread."""
    known = np.where(np.isnan(left_out), whole, left_out)
    return np.asarray(np.sqrt((len(known) - 1) * known.var(axis=0)))
