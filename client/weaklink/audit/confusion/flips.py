"""The flips as columns of numbers, and the table that they are saved as."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.record import AuditRecord
from weaklink.decisions import NOTHING
from weaklink.layers import Layer

Kind = Literal["violation", "correction", "drift"]
KINDS: tuple[Kind, ...] = ("violation", "correction", "drift")


@dataclasses.dataclass(frozen=True)
class Flips:
    """A table of flips, with an array for each column. docs/record.md describes the columns."""

    # These two are places in the lists of layers and of swept images.
    layer: Array
    image: Array
    channel: Array
    label: Array
    before: Array
    after: Array
    cosine: Array
    value_ratio: Array
    # The decision is numbered within its image.
    decision: Array
    # The harm is the credit that the image loses, times its weight.
    harm: Array

    def __len__(self) -> int:
        return len(self.layer)

    def __getitem__(self, rows: Array) -> "Flips":
        return Flips(*(getattr(self, field.name)[rows] for field in dataclasses.fields(self)))

    @property
    def kind(self) -> Array:
        """The kind of each flip, as a place in KINDS."""
        return np.select([self.before == self.label, self.after == self.label], [0, 1], 2)

    def of_kind(self, kind: Kind) -> "Flips":
        return self[self.kind == KINDS.index(kind)]

    @property
    def pair(self) -> Array:
        """The `pair_number` of each flip's classes, before and after."""
        return pair_number(self.before, self.after)

    def to_table(self, layers: Sequence[Layer], images: Sequence[str]) -> pa.Table:
        """Builds flips.parquet. `images` has the id of each swept image."""

        def text(names: Sequence[str], places: Array) -> pa.Array:
            return pa.array(names, pa.string()).take(pa.array(places, pa.int64()))

        numbers = ("decision", "label", "before", "after")
        return pa.table(
            {
                "layer": text([layer.tensor for layer in layers], self.layer),
                "channel": self.channel.astype(np.int32),
                "image": text(images, self.image),
                **{name: getattr(self, name).astype(np.int32) for name in numbers},
                "kind": text(KINDS, self.kind),
                "cosine": pa.array(self.cosine, mask=np.isnan(self.cosine)),
                "value_ratio": pa.array(self.value_ratio, mask=np.isnan(self.value_ratio)),
                "harm": self.harm.astype(np.float64),
            }
        )

    @classmethod
    def of(cls, record: AuditRecord) -> "Flips":
        table = record.flips
        tensors = [layer.tensor for layer in record.summary.layers]
        layer = pc.index_in(table["layer"], pa.array(tensors))
        image = pc.index_in(table["image"], swept_images(record)["image"])
        return cls.from_columns(table, layer.to_numpy(), image.to_numpy())

    @classmethod
    def from_columns(cls, table: pa.Table | Array, layer: Array, image: Array) -> "Flips":
        """Takes all but the first two fields from the columns of the same names."""
        rest = (np.asarray(table[field.name]) for field in dataclasses.fields(cls)[2:])
        return cls(layer, image, *rest)


def channel_starts(layers: Sequence[Layer]) -> Array:
    """Numbers all channels layer after layer. Returns each layer's first number, and then the total."""
    return np.cumsum([0, *(layer.channels for layer in layers)])


def swept_images(record: AuditRecord) -> pa.Table:
    return record.images.filter(pc.equal(record.images["split"], "swept"))


def pair_number(before: Array, after: Array) -> Array:
    """Packs each ordered pair into one number, which `split_pair` unpacks. Either may be NOTHING."""
    return np.asarray(before.astype(np.int64) << 32 | after - NOTHING)


def split_pair(number: int) -> tuple[int, int]:
    before, after = divmod(int(number), 1 << 32)
    return before, after + NOTHING


def distinct_images(keys: Array, images: Array) -> tuple[Array, Array, Array]:
    """Groups flips by a key. Returns the distinct keys, and each one's count of flips and of images."""
    unique, which, flips = np.unique(keys, return_inverse=True, return_counts=True)
    once = np.unique(which.astype(np.int64) << 32 | images) >> 32
    return unique, flips, np.bincount(once, minlength=len(unique))
