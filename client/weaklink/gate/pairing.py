"""How a share of images changed between two audits, paired on the images that both have."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.statistics import effective_size, sample_weights
from weaklink.tasks.estimates import Difference
from weaklink.wording import points

# An image whose share changes by less than this, as an IoU does by rounding, is no better and no worse.
NOTICEABLE = 0.01


@dataclass(frozen=True)
class Counts:
    """Of images with a fault."""

    # Among the shared images: those that have it only now, and those that had it only before.
    worsened: int
    improved: int
    # Among the images that only one audit has: (with the fault, in all).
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
        """An exact one-sided test: McNemar's on the shared images, joined with Fisher's on the rest.

        If nothing changed, a shared image on which the audits differ is faulty in either with equal
        chance, and the faults among the other images fall at random between the two audits.
        """
        differing = self.worsened + self.improved
        faults = self.old_only[0] + self.new_only[0]
        if not faults:
            return float(special.bdtrc(self.worsened - 1, differing, 0.5)) if self.worsened else 1.0
        # It is slow to import, and audits of the same images never get here.
        from scipy import stats

        paired = stats.binom.pmf(np.arange(differing + 1), differing, 0.5)
        others = self.old_only[1] + self.new_only[1]
        unpaired = stats.hypergeom.pmf(np.arange(faults + 1), others, faults, self.new_only[1])
        return float(
            min(np.convolve(paired, unpaired)[self.worsened + self.new_only[0] :].sum(), 1)
        )


@dataclass(frozen=True)
class Jackknifed:
    """The test of a figure that is no mean over images, such as mAP."""

    difference: Difference

    @property
    def hangs_on_one_image(self) -> bool:
        return self.difference.least_loss <= NOTICEABLE

    @property
    def description(self) -> str:
        own = self.difference
        return f"it fell by {points(own.loss)} points, with a standard error of {points(own.standard_error)}"

    @property
    def p(self) -> float:
        return self.difference.p


@dataclass(frozen=True)
class Change:
    name: str
    # Shares of the images compared, weighted as the new audit's data is.
    before: float
    after: float
    standard_error: float
    # How many were compared, in the audit that has fewer.
    images: int
    test: Counts | Jackknifed
    # All that was lost had been right so narrowly that rounding could lose it.
    is_by_a_hair: bool = False

    @property
    def rise(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Pairing:
    """Rows of the two audits' tables. The first `shared` of each are the same images."""

    old: Array
    new: Array
    shared: int
    # For those rows, in the new audit's numbering.
    old_labels: Array
    new_labels: Array
    class_sizes: Array | None
    # For each shared row, the number of its image. The targets of one image are not independent.
    images: Array

    @classmethod
    def of(
        cls,
        hashes: tuple[Array, Array],
        labels: tuple[Array, Array],
        class_sizes: Array | None,
        new_images: Array | None = None,
    ) -> "Pairing":
        """An image counts once, however many copies it has. One that was relabelled is not paired.

        If rows are targets, `new_images` names the image of each of the new audit's.
        """
        old, new = (
            {key: row for row, key in enumerate(zip(own.tolist(), classes.tolist(), strict=True))}
            for own, classes in zip(hashes, labels, strict=True)
        )
        both = [key for key in new if key in old]
        old_rows, new_rows = (
            np.array(
                [own[key] for key in both] + [row for key, row in own.items() if key not in other],
                int,
            )
            for own, other in ((old, new), (new, old))
        )
        images = (
            np.arange(len(both))
            if new_images is None
            else np.unique(new_images[new_rows[: len(both)]], return_inverse=True)[1]
        )
        return cls(
            old_rows,
            new_rows,
            len(both),
            labels[0][old_rows],
            labels[1][new_rows],
            class_sizes,
            images,
        )

    @property
    def is_paired(self) -> bool:
        """Whether the shared images are enough to estimate a change from them alone."""
        return self.shared > 0 and 2 * self.shared >= min(len(self.old), len(self.new))

    def shared_where(self, is_kept: Array) -> "Pairing":
        """Only some of the shared rows. `is_kept` has a flag for each of those."""
        places = np.flatnonzero(is_kept)
        return replace(
            self,
            old=self.old[places],
            new=self.new[places],
            shared=len(places),
            old_labels=self.old_labels[places],
            new_labels=self.new_labels[places],
            class_sizes=None,
            images=self.images[places],
        )

    def by_class(self) -> dict[int, "Pairing"]:
        """For each class that both audits have."""
        places: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, labels in enumerate((self.old_labels, self.new_labels)):
            for place, label in enumerate(labels.tolist()):
                places[label][side].append(place)
        return {
            label: Pairing(
                self.old[old],
                self.new[new],
                sum(place < self.shared for place in new),
                self.old_labels[old],
                self.new_labels[new],
                None,
                self.images[[place for place in new if place < self.shared]],
            )
            for label, (old, new) in sorted(places.items())
            if old and new
        }

    def change(self, name: str, was: Array, now: Array) -> Change:
        """`was` and `now` flag the faulty rows among `old` and `new`, or say how faulty each is."""
        shared = self.shared
        _, first_rows, images = np.unique(self.images, return_index=True, return_inverse=True)
        rises = np.bincount(images, now[:shared].astype(float) - was[:shared])

        def faults(unshared: Array) -> tuple[int, int]:
            return round(float(np.minimum(unshared, 1).sum())), len(unshared)

        counts = Counts(
            worsened=int(np.sum(rises > NOTICEABLE)),
            improved=int(np.sum(rises < -NOTICEABLE)),
            old_only=faults(was[shared:]),
            new_only=faults(now[shared:]),
        )
        end = shared if self.is_paired else None
        was = was[:end]
        now = now[:end]
        old_weights, new_weights = (
            self._weights(x[:end]) for x in (self.old_labels, self.new_labels)
        )
        before = np.average(was, weights=old_weights)
        after = np.average(now, weights=new_weights)
        # As Agresti does, one image of each kind is added, so that no change is not taken as certain.
        if self.is_paired:
            size = effective_size(new_weights)
            squares = np.sum(new_weights[first_rows] * rises**2) / new_weights.sum()
            differing = (squares * size + 2) / (size + 2)
            variance = max(differing - (after - before) ** 2, 1 / (size + 2)) / (size + 2)
        else:
            variance = _variance(before, old_weights) + _variance(after, new_weights)
        rows = min(len(was), len(now))
        return Change(name, float(before), float(after), float(np.sqrt(variance)), rows, counts)

    def _weights(self, labels: Array) -> Array:
        sizes = None if self.class_sizes is None else np.maximum(self.class_sizes, 1e-9)
        return sample_weights(labels, sizes)


def _variance(share: float, weights: Array) -> float:
    size = effective_size(weights)
    adjusted = (min(share, 1) * size + 1) / (size + 2)
    return adjusted * (1 - adjusted) / (size + 2)
