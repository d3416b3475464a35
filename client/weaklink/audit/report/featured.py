"""The channels, classes and images that the report's overview shows, and that get pictures first."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.flips import Flips, split_pair, swept_images
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.graph_views import drawn_channels
from weaklink.audit.report.keys import GALLERY
from weaklink.audit.schema import PerClass
from weaklink.layers import Channel
from weaklink.page.thumbnails import has_patches

CLASSES = 12
IMAGES = 12
PAIRS = 12
# A segmenter's flips are drawn before and after, which takes a run each. Only so many are.
MASKS_IN_A_GALLERY = 3
SHOWN_MASKS = 60
# An image's hash, and a channel that flips it.
Flipped = tuple[str, Channel]


class Featured:
    def __init__(self, figures: Figures) -> None:
        self._figures = figures
        self._summary = figures.summary
        self._hashes: list[str] = swept_images(figures.record)["hash"].to_pylist()
        # By channel, its place when the worst is first.
        self.ranks = {channel: rank for rank, channel in enumerate(figures.costs)}
        cases = tables.case_table(figures.record, figures.flips)
        self.fragile = tables.fragile_images(cases)
        self.suspect = tables.suspect_labels(cases, self._summary)

    @cached_property
    def classes(self) -> list[PerClass]:
        """Those with a finding first. Then a classifier's weakest, or any other model's commonest."""
        summary = self._summary
        leading = [x.class_index for x in (*summary.shortcuts, *summary.failing_classes)]

        def rank(own: PerClass) -> tuple[bool, float]:
            order = (own.recall or 0) if own.targets is None else -own.targets
            return own.class_index not in leading, order

        return sorted((x for x in summary.per_class if x.tried or x.false), key=rank)[:CLASSES]

    @cached_property
    def channels(self) -> list[Channel]:
        summary = self._summary
        listed = [
            *self._figures.worst_channels,
            *summary.weakest.channels,
            *(x for shortcut in summary.shortcuts for x in shortcut.channels),
            *(
                x.channel
                for own in self.classes
                for x in self._figures.dependences.get(own.class_index, [])[:1]
            ),
            *drawn_channels(summary.graphs.total, self.ranks),
        ]
        return list(dict.fromkeys(listed))

    def image_hashes(self) -> list[str]:
        """Those of the overview, and a few of each featured channel and class pair."""
        hashes = self._in_the_overview()
        for flips in (*self._of_pairs(), *self._of_channels()):
            hashes += [digest for digest, _ in self._one_for_each_image(flips)]
        return list(dict.fromkeys(hashes))

    def masked_images(self) -> list[str]:
        """A segmenter's images that get a picture of their masks."""
        return self._in_the_overview() if self._summary.task == "segment" else []

    def _in_the_overview(self) -> list[str]:
        shown: list[pa.Table] = [self.fragile[:IMAGES], self.suspect[:IMAGES]]
        return list(dict.fromkeys(x for table in shown for x in table["hash"].to_pylist()))

    def lost_patches(self) -> list[Flipped]:
        """For a classifier's nearest pairs: images, each with the flipping channel that best shows a part of it.

        That is the one with the largest share in the deepest layer that has patches.
        """
        if self._summary.task != "classify":
            return []
        is_local = np.array([has_patches(layer.size) for layer in self._summary.layers])
        found = []
        for flips in self._of_pairs():
            local = flips[is_local[flips.layer]]
            order = np.lexsort((-np.nan_to_num(local.value_ratio), -local.layer))
            found += self._one_for_each_image(local[order])
        return found

    def changed_masks(self) -> list[Flipped]:
        """A segmenter's flips that get a picture of their own."""
        if self._summary.task != "segment":
            return []
        by_channel = list(self._of_channels())
        groups = [*by_channel[:IMAGES], *self._of_pairs(), *by_channel[IMAGES:]]
        found = (
            x for flips in groups for x in self._one_for_each_image(flips)[:MASKS_IN_A_GALLERY]
        )
        return list(dict.fromkeys(found))[:SHOWN_MASKS]

    def _of_channels(self) -> Iterator[Flips]:
        flips = self._figures.flips
        places = {layer.tensor: place for place, layer in enumerate(self._summary.layers)}
        for tensor, index in self.channels:
            yield flips[np.flatnonzero((flips.layer == places[tensor]) & (flips.channel == index))]

    def _of_pairs(self) -> Iterator[Flips]:
        violations = self._figures.flips.of_kind("violation")
        for label, other in map(split_pair, self._figures.pairs.nearest[:PAIRS]):
            yield violations[(violations.before == label) & (violations.after == other)]

    def _one_for_each_image(self, flips: Flips) -> list[Flipped]:
        """The first flip of each of the first few images."""
        rows: Array = np.sort(np.unique(flips.image, return_index=True)[1])[:GALLERY]
        layers = self._summary.layers
        return [
            (
                self._hashes[flips.image[row]],
                (layers[flips.layer[row]].tensor, int(flips.channel[row])),
            )
            for row in rows
        ]
