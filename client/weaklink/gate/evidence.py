"""An audit's record, in the form that the rules read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.tables import channel_table
from weaklink.audit.confusion.weights import all_sizes, sweepable_sizes, swept_weights
from weaklink.audit.record import AuditRecord
from weaklink.data.labels.agreement import near_chance
from weaklink.gate.bounds import ENOUGH_IMAGES, Share

AS_SHIPPED = "As it ships: "


@dataclass(frozen=True)
class Images:
    """Some images of a larger set."""

    table: pa.Table
    # The larger set's images by class and, last, those whose class is not recorded.
    sizes: Array

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def labels(self) -> Array:
        return self.column("label")

    @property
    def is_complete(self) -> bool:
        return bool(len(self) >= self.sizes.sum())

    def column(self, name: str) -> Array:
        return np.asarray(self.table[name].to_numpy())

    def share(self, events: Array) -> Share:
        """`events` has a flag for each image."""
        count = len(self.sizes)
        seen = np.bincount(self.labels, minlength=count)
        return Share(self.sizes, seen, np.bincount(self.labels, events, count))


class Evidence:
    def __init__(self, record: AuditRecord) -> None:
        self.record = record
        self.summary = record.summary
        self._class_sizes = all_sizes(record)

    def _images(self, table: pa.Table, total: int, sizes: Array | None) -> Images:
        """An older record does not say of which classes its other images are."""
        if sizes is None:
            sizes = np.bincount(table["label"].to_numpy(), minlength=len(self.summary.classes))
        return Images(table, np.append(sizes, max(total - sizes.sum(), 0)))

    @cached_property
    def predicted(self) -> Images:
        return self._images(self.record.predictions, self.summary.counts.images, self._class_sizes)

    @cached_property
    def swept(self) -> Images:
        total = self.summary.counts.swept + self.summary.counts.unswept
        return self._images(swept_images(self.record), total, sweepable_sizes(self.record))

    @cached_property
    def evaluated(self) -> Images:
        """What accuracy is judged on: all the data, unless held-out data of its own was given."""
        if isinstance(self.summary.settings.holdout, float):
            return self.predicted
        table = self.predicted.table
        held = table.filter(np.isin(self.predicted.column("split"), ("held_out", "unscored")))
        sizes = None if self._class_sizes is None else self._class_sizes - self.swept.sizes[:-1]
        return self._images(held, self.summary.counts.images - self.swept.sizes.sum(), sizes)

    @property
    def ways(self) -> dict[str, str]:
        """The columns of clean predictions, each with the words that open a finding about it."""
        images = self.predicted
        differs = "shipped" in images.table.column_names and not np.array_equal(
            images.column("shipped"), images.column("prediction")
        )
        return {"prediction": ""} | ({"shipped": AS_SHIPPED} if differs else {})

    @cached_property
    def flips(self) -> Flips:
        return Flips.of(self.record)

    @cached_property
    def channels(self) -> pa.Table:
        return channel_table(self.flips, self.summary.layers, swept_weights(self.record))

    @property
    def worst_channel(self) -> dict[str, Any]:
        """The first row of `channels`."""
        return dict(self.channels.slice(0, 1).to_pylist()[0])

    def flipped(self, flips: Flips) -> Array:
        """For each swept image, whether it is among these flips."""
        return np.bincount(flips.image, minlength=len(self.swept)) > 0

    def flips_of(self, channel: dict[str, Any]) -> Flips:
        """`channel` is a row of `channels`."""
        layer = [x.tensor for x in self.summary.layers].index(channel["layer"])
        return self.flips[(self.flips.layer == layer) & (self.flips.channel == channel["channel"])]

    @cached_property
    def is_at_chance(self) -> bool:
        images = self.predicted
        return near_chance(images.labels, images.column("prediction"), len(self.summary.classes))

    @property
    def was_cut_short(self) -> bool:
        """Whether a time budget left it under half of its images, and too few to go by."""
        counts = self.summary.counts
        settings = self.summary.settings
        wanted = min(counts.swept + counts.unswept, settings.sample or counts.images)
        return counts.swept < min(wanted / 2, ENOUGH_IMAGES)
