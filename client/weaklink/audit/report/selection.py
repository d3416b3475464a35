"""Which channels, class pairs and images the report shows. All are bounded, so its size is too."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.audit.confusion import tables
from weaklink.audit.confusion.dictionary import ClassPair, Dictionary
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.weights import swept_weights
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import AuditSummary, Confusion, PerClass
from weaklink.layers import Channel

GRAPH_CHANNELS = 48
PAIRS = 8
HIDDEN_PAIRS = 3
GALLERY = 6
RANKED = 12
# A segmenter's flips are drawn before and after, which takes a run each. Only so many are.
MASKS_IN_A_GALLERY = 3
SHOWN_MASKS = 60
# A row of images.parquet; for any task but a classifier's, of decisions.parquet or flips.parquet.
ImageRow = dict[str, Any]


def image_key(digest: str) -> str:
    return f"image-{digest[:20]}"


def channel_key(channel: Channel) -> str:
    """Tensor names may hold anything, and keys become file names."""
    return f"{hashlib.sha256(channel[0].encode()).hexdigest()[:10]}-{channel[1]}"


def patch_key(channel: Channel, rank: int) -> str:
    return f"patch-{channel_key(channel)}-{rank}"


def class_patch_key(index: int, rank: int) -> str:
    return f"class-{index}-{rank}"


def flip_key(digest: str, channel: Channel) -> str:
    return f"flip-{digest[:20]}-{channel_key(channel)}"


def change_key(digest: str, channel: Channel) -> str:
    return f"change-{digest[:20]}-{channel_key(channel)}"


def shortcut_key(index: int, kind: str, place: int) -> str:
    return f"shortcut-{index}-{kind}-{place}"


def weakest_key(place: int) -> str:
    return f"weakest-{place}"


@dataclass(frozen=True)
class Gallery:
    total: int
    images: list[ImageRow]


@dataclass(frozen=True)
class ChannelPanel:
    channel: Channel
    # Its row of `tables.channel_table`.
    counts: dict[str, Any]
    pairs: list[ClassPair]
    gallery: Gallery


@dataclass(frozen=True)
class PairPanel:
    confusion: Confusion
    # For the true class and then the other: the images that flip, and those that never do.
    sides: list[tuple[Gallery, Gallery]]
    channels: list[Channel]
    # Images, each with a channel that flips it between the two classes.
    causes: list[tuple[ImageRow, Channel]]


def _shown_classes(summary: AuditSummary) -> list[PerClass]:
    """Those with a finding first. Then a classifier's weakest, or any other model's commonest."""
    leading = [x.class_index for x in (*summary.shortcuts, *summary.failing_classes)]

    def rank(own: PerClass) -> tuple[bool, float]:
        order = (own.recall or 0) if own.targets is None else -own.targets
        return own.class_index not in leading, order

    return sorted((x for x in summary.per_class if x.tried or x.false), key=rank)[:RANKED]


class Selection:
    def __init__(self, record: AuditRecord) -> None:
        summary = record.summary
        self._record = record
        self._flips = Flips.of(record)
        self._dictionary = Dictionary(record)
        self._swept = swept_images(record)
        self._layers = summary.layers
        self._rows = {name: row for row, name in enumerate(self._swept["image"].to_pylist())}
        self.channel_table = tables.channel_table(
            self._flips, summary.layers, swept_weights(record)
        )
        self._ranks = {
            channel: rank for rank, channel in enumerate(tables.drops(self.channel_table))
        }
        self.graph_channels = self._drawn(summary.graphs.total.channels)
        weakest = summary.weakest
        raced = weakest.ranking[:RANKED] if summary.counts.unswept else []
        self.classes = _shown_classes(summary)
        listed = [
            *weakest.channels,
            *(x.channel for x in weakest.effects),
            *(x.channel for x in raced),
            *(x for shortcut in summary.shortcuts for x in shortcut.channels),
            *(x.channel for own in self.classes for x in own.depends_on[:1]),
        ]
        self.channels = [self._channel(x) for x in dict.fromkeys([*listed, *self.graph_channels])]
        pairs = summary.confusions.feature_level[:PAIRS] + summary.confusions.hidden[:HIDDEN_PAIRS]
        self.pairs = [self._pair(confusion) for confusion in dict.fromkeys(pairs)]
        table = tables.case_table(record, self._flips)
        self.fragile = tables.fragile_images(table)
        self.suspect = tables.suspect_labels(table, summary)
        self.ranked = [
            Gallery(len(x), x.slice(0, RANKED).to_pylist()) for x in (self.fragile, self.suspect)
        ]

    def images(self) -> Iterator[ImageRow]:
        sides = [gallery for pair in self.pairs for side in pair.sides for gallery in side]
        for gallery in [*(panel.gallery for panel in self.channels), *sides, *self.ranked]:
            yield from gallery.images

    def shown_changes(self) -> list[tuple[str, Channel]]:
        """A segmenter's flips that get a picture of their own: each image's hash, and the channel."""
        if self._record.summary.task != "segment":
            return []
        pairs = [flipping for pair in self.pairs for flipping, _ in pair.sides]
        galleries = [panel.gallery for panel in self.channels]
        ordered = [*galleries[:RANKED], *pairs, *galleries[RANKED:]]
        flips = (
            (x["hash"], (x["layer"], x["channel"])) for gallery in ordered for x in gallery.images
        )
        return list(dict.fromkeys(flips))[:SHOWN_MASKS]

    def _flip_gallery(self, *flips: pa.Table) -> Gallery:
        """A flip of each image, in the order given. `prediction` is what it was before."""
        table = pa.concat_tables(flips)
        names, first = np.unique(table["image"].to_numpy(), return_index=True)
        most = MASKS_IN_A_GALLERY if self._record.summary.task == "segment" else GALLERY
        rows = table.take(np.sort(first)[:most]).to_pylist()
        for row in rows:
            row["hash"] = self._swept["hash"][self._rows[row["image"]]].as_py()
            row["prediction"] = row["before"]
        return Gallery(len(names), rows)

    def _drawn(self, channels: list[Channel]) -> list[Channel]:
        """Ties can put thousands in a graph. Each layer keeps its most harmful."""
        layers = {layer for layer, _ in channels}
        ranked = sorted(channels, key=self._ranks.__getitem__)
        most = (
            len(ranked) if len(ranked) <= GRAPH_CHANNELS else max(GRAPH_CHANNELS // len(layers), 1)
        )
        kept = {x for layer in layers for x in [x for x in ranked if x[0] == layer][:most]}
        return [channel for channel in channels if channel in kept]

    def _gallery(self, names: list[str]) -> Gallery:
        rows = [self._swept.slice(self._rows[name], 1).to_pylist()[0] for name in names[:GALLERY]]
        return Gallery(len(names), rows)

    def _channel(self, channel: Channel) -> ChannelPanel:
        pairs = self._dictionary.pairs(channel=channel)[:GALLERY]
        rows = self._dictionary.flips(channel=channel)
        (counts,) = self.channel_table.slice(self._ranks[channel], 1).to_pylist()
        if self._record.summary.task != "classify":
            leading = [
                self._dictionary.flips(channel=channel, before=x.before, after=x.after)
                for x in pairs[:1]
            ]
            return ChannelPanel(channel, counts, pairs, self._flip_gallery(*leading, rows))
        afters = dict(zip(rows["image"].to_pylist(), rows["after"].to_pylist(), strict=True))
        # Led by the images of its leading pair.
        first = (
            self._dictionary.images(channel=channel, before=pairs[0].before, after=pairs[0].after)
            if pairs
            else []
        )
        gallery = self._gallery(list(dict.fromkeys([*first, *afters])))
        for image in gallery.images:
            image["after"] = afters[image["image"]]
        return ChannelPanel(channel, counts, pairs, gallery)

    def _cause(self, image: str, before: int, after: int) -> Channel:
        """Of the channels that flip the image, the one that best shows a part of it.

        That is the one with the largest share in the deepest layer that still has positions.
        """
        rows = self._dictionary.flips(image=image, before=before, after=after).to_pylist()
        depth = {x.tensor: index if x.has_positions else -1 for index, x in enumerate(self._layers)}
        best = max(rows, key=lambda row: (depth[row["layer"]], row["value_ratio"] or 0))
        return best["layer"], best["channel"]

    def _pair(self, confusion: Confusion) -> PairPanel:
        ends = confusion.label, confusion.other
        channels = self._dictionary.channels(before=ends[0], after=ends[1])[:GALLERY]
        if self._record.summary.task != "classify":
            each_way = (self._dictionary.flips(before=x, after=y) for x, y in (ends, ends[::-1]))
            return PairPanel(
                confusion, [(self._flip_gallery(x), Gallery(0, [])) for x in each_way], channels, []
            )
        sides = [
            tables.pair_side(self._flips, self._record, *order) for order in (ends, ends[::-1])
        ]
        first = sides[0].flipping or sides[1].flipping
        before, after = ends if sides[0].flipping else ends[::-1]
        return PairPanel(
            confusion,
            [(self._gallery(side.flipping), self._gallery(side.steady)) for side in sides],
            channels,
            [(x, self._cause(x["image"], before, after)) for x in self._gallery(first).images],
        )
