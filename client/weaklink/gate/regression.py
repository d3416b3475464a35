"""Compare two audits. Retraining renumbers channels, so only images and class pairs are compared."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink.confusion.flips import Flips, pair_number, split_pair, swept_images
from weaklink.confusion.tables import channel_table
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.record.folder import Record
from weaklink_proto.tensors import Array


@dataclass(frozen=True)
class Count:
    """Distinct images, by content hash: all that were looked at, and those with a fault."""

    images: frozenset[str]
    faulty: frozenset[str]

    @property
    def share(self) -> float:
        return len(self.faulty) / len(self.images)


@dataclass(frozen=True)
class Comparison:
    name: str
    old: Count
    new: Count
    p: float


def p_worse(old: Count, new: Count) -> float:
    """An exact one-sided test: McNemar's on the shared images, joined with Fisher's on the rest.

    If nothing changed, a shared image on which the audits differ is faulty in either with equal
    chance, and the faults among the other images fall at random between the two audits.
    """
    from scipy import stats

    shared = old.images & new.images
    differing = shared & (old.faulty ^ new.faulty)
    old_only, new_only = old.images - shared, new.images - shared
    faults = len((old.faulty | new.faulty) - shared)
    paired = stats.binom.pmf(np.arange(len(differing) + 1), len(differing), 0.5)
    unpaired = np.ones(1)
    if faults:
        unpaired = stats.hypergeom.pmf(
            np.arange(faults + 1), len(old_only) + len(new_only), faults, len(new_only)
        )
    seen = len(new.faulty & (differing | new_only))
    return float(min(np.convolve(paired, unpaired)[seen:].sum(), 1))


class Faults:
    """One audit's counts. `classes` renumbers its classes as the other audit numbers them."""

    def __init__(self, record: Record, classes: Array) -> None:
        flips, swept, summary = Flips.of(record), swept_images(record), record.summary
        hashes, violations = swept["hash"].to_numpy(), flips.of_kind("violation")
        every = record.images
        scored = (
            swept if summary.in_sample else every.filter(every["split"].to_numpy() == "held_out")
        )
        wrong = scored["hash"].to_numpy()[
            scored["label"].to_numpy() != scored["prediction"].to_numpy()
        ]
        (worst,) = channel_table(flips, summary.layers, len(swept)).slice(0, 1).to_pylist()
        layer = [layer.tensor for layer in summary.layers].index(worst["layer"])
        by_worst = violations.image[
            (violations.layer == layer) & (violations.channel == worst["channel"])
        ]
        self.figures = {
            "errors": Count(frozenset(scored["hash"].to_pylist()), frozenset(wrong)),
            "images that the worst channel turns wrong": Count(
                frozenset(hashes), frozenset(hashes[by_worst])
            ),
            "images that any one channel turns wrong": Count(
                frozenset(hashes), frozenset(hashes[violations.image])
            ),
        }
        self.by_label = _grouped(classes[swept["label"].to_numpy()], hashes)
        pairs = pair_number(classes[violations.before], classes[violations.after])
        self.by_pair = _grouped(pairs, hashes[violations.image])

    def pair(self, number: int) -> Count:
        """Among the images of the pair's first class, so that the mix of classes does not matter."""
        return Count(self.by_label[split_pair(number)[0]], self.by_pair.get(number, frozenset()))


def _grouped(keys: Array, hashes: Array) -> dict[int, frozenset[str]]:
    groups = defaultdict(set)
    for key, digest in zip(keys.tolist(), hashes, strict=True):
        groups[key].add(digest)
    return {key: frozenset(group) for key, group in groups.items()}


def compare(old: Record, new: Record) -> tuple[list[Comparison], list[Comparison], int]:
    """The summary figures; the class pairs that rose; and how many pairs could have."""
    if old.summary.identity.suppression != new.summary.identity.suppression:
        raise InputError(
            "The two audits suppress channels differently. Run both with the same --suppress."
        )
    names = new.summary.classes
    before, after = (
        Faults(old, _renumbering(old.summary.classes, names)),
        Faults(new, np.arange(len(names))),
    )
    figures = [
        Comparison(x, before.figures[x], count, p_worse(before.figures[x], count))
        for x, count in after.figures.items()
    ]
    both = before.by_label.keys() & after.by_label.keys()
    if not both:
        raise InputError("The two audits swept no class in common, so they cannot be compared.")
    pairs = sorted(
        x for x in before.by_pair.keys() | after.by_pair.keys() if split_pair(x)[0] in both
    )

    def risen() -> Iterator[Comparison]:
        for number in pairs:
            was, now = before.pair(number), after.pair(number)
            # One image is never evidence, and most pairs of a large model have just one.
            if len(now.faulty) > 1 and now.share > was.share:
                name = " to ".join(names[index] for index in split_pair(number))
                yield Comparison(name, was, now, p_worse(was, now))

    return figures, sorted(risen(), key=lambda x: x.p), len(pairs)


def _renumbering(old: list[str], new: list[str]) -> Array:
    """By name; or by index, if the names are the same or one audit has none."""
    old, new, numbers = [*map(folded, old)], [*map(folded, new)], [str(i) for i in range(len(new))]
    if old == new or (len(old) == len(new) and numbers in (old, new)):
        return np.arange(len(new))
    if sorted(old) == sorted(new) and len(set(new)) == len(new):
        return np.array([new.index(name) for name in old])
    raise InputError("The two audits have different classes. Give both the same --classes.")
