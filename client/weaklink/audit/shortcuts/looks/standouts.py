"""Find the classes in which many images lie at one end of some measure. It runs no model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.audit.shortcuts.schema import LookSign

# The looks of one family are estimated together. A *tone* is any change of brightness or colour.
Family = Literal["tone", "grey", "blur", "noise", "jpeg"]
# Each family shows in some measures, at their high ends or at their low ones.
SIGNS: dict[Family, tuple[tuple[str, Literal["above", "below"]], ...]] = {
    "tone": (
        ("brightness", "below"),
        ("brightness", "above"),
        ("contrast", "below"),
        ("shadows", "above"),
        ("highlights", "below"),
        ("blueness", "below"),
        ("blueness", "above"),
        ("greenness", "below"),
        ("greenness", "above"),
    ),
    "grey": (("saturation", "below"),),
    "blur": (("sharpness", "below"),),
    "noise": (("noise", "above"),),
    "jpeg": (("blocks", "above"),),
}
FEWEST_CARRIERS = 4
# At least this share of a class must lie beyond a threshold, and at most this share of the rest.
LEAST_SHARE = 0.15
MOST_OTHERS = 0.4
# The divergence of the one share from the other must reach this. It does for 70% against 20%, and
# for 30% against 2%.
LEAST_DIVERGENCE = 0.5
# The divergence times the class's size must reach this, which chance does about once in e ** 10.
LEAST_EVIDENCE = 10
# A look is striking if it is this many times as common in its class as outside it.
STRIKING = 15
# Classes share a look if this share of each has it, and at most this share of the remaining images.
SHARED_FROM = 0.6
MOST_OUTSIDE = 0.08


@dataclass(frozen=True, eq=False)
class Standout:
    """A class whose images share a look. Those that have it are its *carriers*."""

    class_index: int
    family: Family
    sign: LookSign
    # These mark the images that lie beyond the threshold, in any class, and those of this class.
    is_beyond: Array
    is_member: Array
    evidence: float

    @property
    def is_carrier(self) -> Array:
        return np.asarray(self.is_beyond & self.is_member)

    @property
    def is_striking(self) -> bool:
        """Whether the look is rarer in other classes than what a class shows would make it."""
        others = self.is_beyond[~self.is_member].mean()
        return bool(self.is_beyond[self.is_member].mean() >= STRIKING * others)

    def sharers(self, labels: Array) -> Array:
        """List the classes that have the look: this one, and any that are as clearly set apart."""
        shares = np.bincount(labels, self.is_beyond) / np.maximum(np.bincount(labels), 1)
        sharers = np.union1d(np.flatnonzero(shares >= SHARED_FROM), [self.class_index])
        outside = self.is_beyond[~np.isin(labels, sharers)]
        is_apart = len(outside) and outside.mean() <= MOST_OUTSIDE
        return sharers if is_apart else np.array([self.class_index])


def find_standouts(labels: Array, is_right: Array, measures: Mapping[str, Array]) -> list[Standout]:
    """List each class's clearest sign of each family, the clearest first.

    Only the images that the model gets right are compared. If it needs a look, nearly all of those
    have it, however few of the class's other images do.
    """
    best: dict[tuple[int, Family], tuple[float, LookSign]] = {}
    for family, signs in SIGNS.items():
        for name, side in signs:
            if name not in measures:
                continue
            direction = 1 if side == "below" else -1
            values = direction * measures[name][is_right]
            for index, evidence, limit in _low_classes(labels[is_right], values):
                if (index, family) not in best or evidence > best[index, family][0]:
                    sign = LookSign(measure=name, side=side, threshold=direction * limit)
                    best[index, family] = evidence, sign
    return [
        Standout(index, family, sign, sign.holds(measures[sign.measure]), labels == index, evidence)
        for (index, family), (evidence, sign) in sorted(best.items(), key=lambda x: -x[1][0])
    ]


def _low_classes(labels: Array, values: Array) -> Iterator[tuple[int, float, float]]:
    """Yield each class that has many low values, with its evidence and the threshold that shows it.

    Each of a class's values is tried as the threshold, as in the test of Berk and Jones.
    """
    order = np.lexsort((values, labels))
    labels = labels[order]
    values = values[order]
    everyone = np.sort(values)
    starts = np.searchsorted(labels, labels)
    sizes = np.searchsorted(labels, labels, "right") - starts
    own_below = np.arange(len(labels)) - starts + 1
    all_below = np.searchsorted(everyone, values, "right")
    share = own_below / sizes
    others = (all_below - own_below + 1) / (len(labels) - sizes + 2)
    is_possible = (own_below >= FEWEST_CARRIERS) & (share >= LEAST_SHARE) & (others <= MOST_OTHERS)
    others = np.minimum(others, MOST_OTHERS)
    divergence = special.rel_entr(share, others) + special.rel_entr(1 - share, 1 - others)
    is_clear = is_possible & (share > others) & (divergence >= LEAST_DIVERGENCE)
    evidence = np.where(is_clear, sizes * divergence, 0)
    for start in np.unique(starts[evidence >= LEAST_EVIDENCE]).tolist():
        best = start + int(evidence[start : start + sizes[start]].argmax())
        next_value = everyone[min(all_below[best], len(everyone) - 1)]
        yield int(labels[best]), float(evidence[best]), float((values[best] + next_value) / 2)
