"""The class pairs that the model confuses, and those that one channel makes it confuse. No model is run."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import (
    Flips,
    distinct_images,
    pair_number,
    split_pair,
    swept_images,
)
from weaklink.audit.confusion.weights import strata_of, sweepable_sizes
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import Confusion, Confusions
from weaklink.statistics import sample_weights

LISTED_PAIRS = 20
# `weaklink contrast` needs this many images of each class. With fewer, no concept could pass its test.
FEWEST_TO_CONTRAST = 10


@dataclass(frozen=True)
class PairCounts:
    """The counts that `Confusion` describes, each keyed by the `pair_number` of a true class and another."""

    errors: Counter[int]
    violated: Counter[int]
    corrected: Counter[int]
    flips: Counter[int]
    # This share of the violations and corrections has a pair that is never an error, if there are any.
    hidden_share: float | None

    @classmethod
    def of(cls, record: AuditRecord, flips: Flips) -> "PairCounts":
        strata = strata_of(record, swept_images(record))
        return cls.counted(
            flips, errors_in(record.cases), sample_weights(strata, sweepable_sizes(record))
        )

    @classmethod
    def counted(cls, flips: Flips, errors: Counter[int], weights: Array) -> "PairCounts":
        """Counts the flips by pair. `weights` has the sample weight of each swept image."""
        flips = flips[(flips.before == flips.label) | (flips.after == flips.label)]
        is_violation = flips.before == flips.label
        # Both kinds are turned to read (true class, other class), as an error does.
        pairs = pair_number(flips.label, np.where(is_violation, flips.after, flips.before))
        is_hidden = ~np.isin(pairs, list(errors))
        hidden_share = (
            float(np.average(is_hidden, weights=weights[flips.image])) if len(flips) else None
        )
        return cls(
            errors,
            violated=_images_by_pair(pairs[is_violation], flips.image[is_violation]),
            corrected=_images_by_pair(pairs[~is_violation], flips.image[~is_violation]),
            flips=Counter(pairs.tolist()),
            hidden_share=hidden_share,
        )

    def confusion(self, pair: int) -> Confusion:
        label, other = split_pair(pair)
        return Confusion(
            label=label,
            other=other,
            errors=self.errors[pair],
            violated=self.violated[pair],
            corrected=self.corrected[pair],
            flips=self.flips[pair],
        )

    @cached_property
    def nearest(self) -> list[int]:
        """The pairs that have violations, by their number of images."""
        return sorted(
            self.violated, key=lambda pair: (-self.violated[pair], -self.flips[pair], pair)
        )

    @cached_property
    def leading(self) -> Confusions:
        images = self.violated + self.corrected
        ranked = sorted(self.flips, key=lambda pair: (-images[pair], -self.flips[pair], pair))
        hidden = [pair for pair in ranked if pair not in self.errors]

        def first(pairs: list[int]) -> list[Confusion]:
            return [self.confusion(pair) for pair in pairs[:LISTED_PAIRS]]

        return Confusions(
            image_level=first(sorted(self.errors, key=lambda pair: (-self.errors[pair], pair))),
            feature_level=first(ranked),
            hidden=first(hidden),
            hidden_pairs=len(hidden),
            seen_share=None if self.hidden_share is None else 1 - self.hidden_share,
            hidden_share=self.hidden_share,
        )


def contrastable_classes(record: AuditRecord) -> list[int]:
    """Lists a classifier's classes that have enough different images to be set against another."""
    cases = record.cases
    distinct = np.unique(cases["hash"].to_numpy(), return_index=True)[1]
    counts = np.bincount(cases["label"].to_numpy()[distinct])
    return [int(index) for index in np.flatnonzero(counts >= FEWEST_TO_CONTRAST)]


def image_keys(table: pa.Table) -> pa.ChunkedArray:
    """Names each row's image. With separate held-out data, an id is unique only within its split."""
    return pc.binary_join_element_wise(table["split"], table["image"], " ")


def errors_in(cases: pa.Table) -> Counter[int]:
    """Counts the images that have each pair as an error, among all of `AuditRecord.cases`."""
    wrong = cases.filter(pc.not_equal(cases["label"], cases["prediction"]))
    keys = image_keys(wrong)
    images = pc.index_in(keys, keys.unique()).to_numpy().astype(int)
    pairs = pair_number(wrong["label"].to_numpy(), wrong["prediction"].to_numpy())
    return _images_by_pair(pairs, images)


def _images_by_pair(pairs: Array, images: Array) -> Counter[int]:
    distinct, _, counts = distinct_images(pairs, images)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
