"""The confusion dictionary: channel, ordered class pair and image, queried from any side."""

from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import (
    KINDS,
    Flips,
    Kind,
    distinct_images,
    pair_number,
    split_pair,
    swept_images,
)
from weaklink.audit.record import AuditRecord
from weaklink.data.labels.lookup import Class
from weaklink.errors import InputError
from weaklink.layers import Channel, find_channel, find_layer


class Filters(TypedDict, total=False):
    # A layer's name and an index, or text such as "relu2[3]".
    channel: Channel | str | None
    layer: str | None
    before: Class | None
    after: Class | None
    image: str | int | None
    kind: Kind | None


@dataclass(frozen=True)
class ClassPair:
    before: int
    after: int
    names: tuple[str, str]
    flips: int
    images: int


class Dictionary:
    """Every query takes the same filters, and lists the most frequent first."""

    def __init__(self, record: AuditRecord) -> None:
        self._record = record
        self._flips = Flips.of(record)
        self._images: list[str] = swept_images(record)["image"].to_pylist()

    def channels(self, **filters: Unpack[Filters]) -> list[Channel]:
        flips = self._flips[self._select(filters)]
        layers = self._record.summary.layers
        keys = _by_frequency(pair_number(flips.layer, flips.channel))
        return [(layers[layer].tensor, index) for layer, index in map(split_pair, keys)]

    def pairs(self, **filters: Unpack[Filters]) -> list[ClassPair]:
        """Ranked by distinct images, since the flips of one image are not independent."""
        flips = self._flips[self._select(filters)]
        names = self._record.summary.names
        keys, counts, images = distinct_images(flips.pair, flips.image)
        pairs = []
        for place in np.lexsort((-counts, -images)):
            before, after = split_pair(keys[place])
            own_names = names[before], names[after]
            pairs.append(
                ClassPair(before, after, own_names, int(counts[place]), int(images[place]))
            )
        return pairs

    def images(self, **filters: Unpack[Filters]) -> list[str]:
        return [self._images[i] for i in _by_frequency(self._flips.image[self._select(filters)])]

    def flips(self, **filters: Unpack[Filters]) -> pa.Table:
        """The matching rows of flips.parquet."""
        return self._record.flips.filter(self._select(filters))

    def _select(self, filters: Filters) -> Array:
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(
                f"Unknown filter {min(unknown)!r}. Use {', '.join(Filters.__annotations__)}."
            )
        flips = self._flips
        summary = self._record.summary
        mask = np.ones(len(flips), bool)
        if (layer := filters.get("layer")) is not None:
            mask &= flips.layer == summary.layers.index(find_layer(summary.layers, layer))
        if (channel := filters.get("channel")) is not None:
            found, index = find_channel(summary.layers, channel)
            mask &= (flips.layer == summary.layers.index(found)) & (flips.channel == index)
        for column, wanted in (
            (flips.before, filters.get("before")),
            (flips.after, filters.get("after")),
        ):
            if wanted is not None:
                mask &= column == summary.class_number(wanted)
        if (kind := filters.get("kind")) is not None:
            if kind not in KINDS:
                raise InputError(f"There is no kind {kind!r}. Use {', '.join(KINDS)}.")
            mask &= flips.kind == KINDS.index(kind)
        if (image := filters.get("image")) is not None:
            if str(image) not in self._images:
                raise InputError(f"The image {image!r} was not swept. See `audit.images`.")
            mask &= flips.image == self._images.index(str(image))
        return mask


def _by_frequency(keys: Array) -> Array:
    unique, counts = np.unique(keys, return_counts=True)
    return np.asarray(unique[np.argsort(-counts, kind="stable")])
