"""Measure how a share changed between two runs, paired on the images that both have."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.statistics import effective_size, sample_weights
from weaklink.tasks.estimates import NOTICEABLE, Difference


@dataclass(frozen=True)
class Counts:
    """How many images have a fault in one run, and how many in the other."""

    # These count the shared images that have the fault only now, and those that had it only before.
    worsened: int
    improved: int
    # These count the images that only one run has, as (those with the fault, all of them).
    old_only: tuple[int, int] = (0, 0)
    new_only: tuple[int, int] = (0, 0)

    @property
    def hangs_on_one_image(self) -> bool:
        return self.worsened <= 1

    @property
    def description(self) -> str:
        return f"{self.worsened:,} shared images got worse and {self.improved:,} better"

    @cached_property
    def p(self) -> float:
        """The test is exact and one-sided: McNemar's on the shared images, and Fisher's on the rest.

        If nothing changed, a shared image on which the runs differ is faulty in either with equal
        chance, and the faults among the other images fall at random between the two runs.
        """
        differing = self.worsened + self.improved
        faults = self.old_only[0] + self.new_only[0]
        if not faults:
            return float(special.bdtrc(self.worsened - 1, differing, 0.5)) if self.worsened else 1.0
        # It is slow to import, and runs on the same images never get here.
        from scipy import stats

        paired = stats.binom.pmf(np.arange(differing + 1), differing, 0.5)
        others = self.old_only[1] + self.new_only[1]
        unpaired = stats.hypergeom.pmf(np.arange(faults + 1), others, faults, self.new_only[1])
        as_bad = np.convolve(paired, unpaired)[self.worsened + self.new_only[0] :]
        return float(min(as_bad.sum(), 1))


@dataclass(frozen=True)
class Change:
    """A share of faults in an old run and in a new one. A rise is a change for the worse."""

    name: str
    # Both shares are weighted as the classes of the new run's data are.
    before: float
    after: float
    standard_error: float
    # How many images or targets were compared, in the run that has fewer.
    images: int
    test: Counts | Difference
    # All that was lost had been right so narrowly that rounding could lose it.
    is_by_a_hair: bool = False

    @classmethod
    def in_figure(cls, name: str, figure: Difference) -> "Change":
        """Turns a figure such as mAP into what it falls short of 1, so that a loss is a rise."""
        before = 1 - figure.before
        return cls(name, before, 1 - figure.after, figure.standard_error, figure.images, figure)

    @classmethod
    def in_total(cls, name: str, before: float, after: float, images: int) -> "Change":
        """Compares two totals. Nothing can be paired, so each varies as much as a share could."""
        error = math.sqrt(share_variance(before, images) + share_variance(after, images))
        return cls.in_figure(name, Difference(before, after, error, images, before - after))

    @property
    def rise(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Pairing:
    """Row numbers in two runs' tables. The first `shared` of each stand for the same things."""

    old: Array
    new: Array
    shared: int
    # The class of each of those rows, in the new run's numbering.
    old_labels: Array
    new_labels: Array
    # The rows are weighted to these sizes of the classes. They count alike if it is None.
    class_sizes: Array | None
    # The number of each shared row's image. The targets of one image are not independent.
    images: Array

    @classmethod
    def of(
        cls,
        keys: tuple[Iterable[Hashable], Iterable[Hashable]],
        labels: tuple[Array, Array],
        class_sizes: Array | None,
        new_images: Array | None = None,
    ) -> "Pairing":
        """Pairs the rows that have the same key and label. A row counts once, whatever its copies.

        If the rows are targets, `new_images` names the image of each row of the new run.
        """
        old, new = (
            {key: row for row, key in enumerate(zip(row_keys, classes.tolist(), strict=True))}
            for row_keys, classes in zip(keys, labels, strict=True)
        )
        both = [key for key in new if key in old]
        old_rows = np.array([*map(old.get, both), *(old[k] for k in old if k not in new)], int)
        new_rows = np.array([*map(new.get, both), *(new[k] for k in new if k not in old)], int)
        images = np.arange(len(both))
        if new_images is not None:
            images = np.unique(new_images[new_rows[images]], return_inverse=True)[1]
        old_labels = labels[0][old_rows]
        new_labels = labels[1][new_rows]
        return cls(old_rows, new_rows, len(both), old_labels, new_labels, class_sizes, images)

    @property
    def is_paired(self) -> bool:
        """The shared rows are enough to estimate a change from them alone."""
        return self.shared > 0 and 2 * self.shared >= min(len(self.old), len(self.new))

    def part(self, old_places: Array, new_places: Array) -> "Pairing":
        """Keeps the rows at these places, which ascend and hold the same shared ones."""
        images = self.images[new_places[new_places < self.shared]]
        labels = self.old_labels[old_places], self.new_labels[new_places]
        rows = self.old[old_places], self.new[new_places]
        return Pairing(*rows, len(images), *labels, None, images)

    @cached_property
    def in_both(self) -> "Pairing":
        return self.part(np.arange(self.shared), np.arange(self.shared))

    @cached_property
    def by_class(self) -> dict[int, "Pairing"]:
        """The part for each class that both runs have."""
        old = _places_by_label(self.old_labels)
        new = _places_by_label(self.new_labels)
        return {label: self.part(old[label], new[label]) for label in old if label in new}

    @cached_property
    def weights(self) -> tuple[Array, Array]:
        """The weights of the old and of the new rows that a change is measured on, which come first."""
        end = self.shared if self.is_paired else None
        sizes = None if self.class_sizes is None else np.maximum(self.class_sizes, 1e-9)
        old, new = self.old_labels[:end], self.new_labels[:end]
        return sample_weights(old, sizes), sample_weights(new, sizes)

    def change(self, name: str, was: Array, now: Array) -> Change:
        """Compares how faulty the rows are. `was` has a value for each of `old`, and `now` of `new`."""
        shared = self.shared
        _, first_rows, images = np.unique(self.images, return_index=True, return_inverse=True)
        rises = np.bincount(images, now[:shared].astype(float) - was[:shared])
        worsened = int(np.sum(rises > NOTICEABLE))
        improved = int(np.sum(rises < -NOTICEABLE))
        counts = Counts(worsened, improved, _faults(was[shared:]), _faults(now[shared:]))

        end = shared if self.is_paired else None
        old_weights, new_weights = self.weights
        before = float(np.average(was[:end], weights=old_weights))
        after = float(np.average(now[:end], weights=new_weights))
        # One image of each kind is added, as Agresti does, so that an unchanged share stays in doubt.
        if self.is_paired:
            size = effective_size(new_weights)
            squares = np.sum(new_weights[first_rows] * rises**2) / new_weights.sum()
            differing = (squares * size + 2) / (size + 2)
            variance = max(differing - (after - before) ** 2, 1 / (size + 2)) / (size + 2)
        else:
            variance = share_variance(before, effective_size(old_weights))
            variance += share_variance(after, effective_size(new_weights))
        rows = min(len(old_weights), len(new_weights))
        return Change(name, before, after, float(np.sqrt(variance)), rows, counts)


def share_variance(share: float, images: float) -> float:
    """Estimates the variance of a share of some images, with one more image of each kind added."""
    adjusted = (min(share, 1) * images + 1) / (images + 2)
    return adjusted * (1 - adjusted) / (images + 2)


def _faults(amounts: Array) -> tuple[int, int]:
    return round(float(np.minimum(amounts, 1).sum())), len(amounts)


def _places_by_label(labels: Array) -> dict[int, Array]:
    order = np.argsort(labels, kind="stable")
    classes, starts = np.unique(labels[order], return_index=True)
    return dict(zip(classes.tolist(), np.split(order, starts)[1:], strict=True))
