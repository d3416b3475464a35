"""An audit's record, in the form that the rules read."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.tables import channel_table, swept_cases
from weaklink.audit.confusion.weights import (
    all_sizes,
    strata_of,
    sweepable_sizes,
    swept_weights,
    weights_of,
)
from weaklink.audit.record import AuditRecord
from weaklink.data.labels.agreement import near_chance
from weaklink.decisions import NOTHING
from weaklink.gate.bounds import ENOUGH_IMAGES, Share
from weaklink.gate.targets import grader_of, target_table
from weaklink.statistics import effective_size
from weaklink.tasks.measures import Measure

AS_SHIPPED = "As it ships: "
HELD_OUT = ("held_out", "unscored")
# The share of its lead over chance below which a model that is no classifier has none.
LEAST_LEAD = 0.05
# Of the image: an earlier version counted any smaller region as this large.
SMALL_REGION = 0.01


@dataclass(frozen=True)
class Images:
    """Some images of a larger set, or some of their targets."""

    table: pa.Table
    # The class that each row was sampled in.
    labels: Array
    # The larger set's rows by class and, last, those whose class is not recorded.
    sizes: Array
    noun: str = "image"

    def __len__(self) -> int:
        return len(self.table)

    @property
    def is_complete(self) -> bool:
        return bool(len(self) >= self.sizes.sum())

    def column(self, name: str) -> Array:
        return np.asarray(self.table[name].to_numpy())

    @property
    def keys(self) -> Array:
        """What a row's image is known by in another audit of the same data."""
        return self.column("hash")

    def share(self, events: Array) -> Share:
        """`events` has a flag, or a share, for each row."""
        count = len(self.sizes)
        seen = np.bincount(self.labels, minlength=count)
        return Share(self.sizes, seen, np.bincount(self.labels, events, count))

    def weighted_share(self, amounts: Array) -> Share:
        """Of the images' weights together. Unequal weights make a sample worth fewer images."""
        weights = weights_of(self.table)
        if (weights == 1).all():
            return self.share(amounts)
        seen = (
            len(self)
            if self.is_complete or not weights.any()
            else max(int(effective_size(weights)), 1)
        )
        size = math.ceil(seen * self.sizes.sum() / len(self))
        rate = min(amounts.sum() / max(weights.sum(), 1), 1)
        return Share(np.array([size]), np.array([seen]), np.array([rate * seen]))


@dataclass(frozen=True)
class Measured:
    measure: Measure
    # The hash of each of its images.
    keys: Array


class Evidence:
    def __init__(self, record: AuditRecord) -> None:
        self.record = record
        self.summary = record.summary
        self._class_sizes = all_sizes(record)

    def _images(self, table: pa.Table, total: int, sizes: Array | None) -> Images:
        """An older record does not say of which classes its other images are."""
        labels = strata_of(self.record, table)
        if sizes is None:
            sizes = np.bincount(labels, minlength=len(self.summary.classes))
        return Images(table, labels, np.append(sizes, max(total - sizes.sum(), 0)))

    @cached_property
    def images(self) -> Images:
        """All that were predicted."""
        return self._images(self.record.predictions, self.summary.counts.images, self._class_sizes)

    @cached_property
    def swept(self) -> Images:
        total = self.summary.counts.swept + self.summary.counts.unswept
        return self._images(swept_images(self.record), total, sweepable_sizes(self.record))

    @cached_property
    def evaluated_images(self) -> Images:
        """What accuracy is judged on: all the data, unless held-out data of its own was given."""
        if isinstance(self.summary.settings.holdout, float):
            return self.images
        held = self.images.table.filter(np.isin(self.images.column("split"), HELD_OUT))
        sizes = None if self._class_sizes is None else self._class_sizes - self.swept.sizes[:-1]
        return self._images(held, self.summary.counts.images - self.swept.sizes.sum(), sizes)

    @cached_property
    def predicted(self) -> Images:
        """A row for each target, with its `label` and its `prediction`. A classifier's is its image."""
        return self._targets_of(self.images)

    @cached_property
    def evaluated(self) -> Images:
        return self._targets_of(self.evaluated_images)

    def _targets_of(self, images: Images) -> Images:
        if self.summary.is_stratified:
            return images
        table = target_table(self.record)
        table = table.filter(np.isin(table["split"].to_numpy(), images.column("split")))
        labels = table["label"].to_numpy()
        sizes = np.bincount(labels, minlength=len(self.summary.classes))
        # The images that were not predicted hold targets too.
        unknown = math.ceil(
            (images.sizes.sum() - len(images)) * max(len(table) / max(len(images), 1), 1)
        )
        return Images(table, labels, np.append(sizes, unknown), self.summary.words.target)

    def credits(self, images: Images, way: str) -> Array:
        """Of each image, in one of the model's `ways` of running."""
        if self.summary.task == "classify":
            return np.asarray(images.column(way) == images.column("label"), float)
        return images.column("credit" if way == "prediction" else "shipped_credit")

    def measured(self, images: Images, way: str) -> Measured | None:
        """The figure that the task's users measure. None if an older record holds only its total."""
        record = self.record
        assert record.decisions is not None
        lacks_boxes = self.summary.task == "detect" and record.detections is None
        lacks_areas = "iou" in record.decisions.column_names and not self._has_areas
        if lacks_boxes or lacks_areas:
            return None
        # Objects with equal scores rank in the order of their images, which must not follow the split.
        table = images.table.select(["image", "split", "hash"]).sort_by("image")
        graded = stored_decisions.read_graded(
            table, record.decisions, record.detections, as_shipped=self.own_way(way) == "shipped"
        )
        return Measured(grader_of(record).measure(graded), table["hash"].to_numpy())

    @property
    def _has_areas(self) -> bool:
        return "area" in self.record.cases.column_names

    @property
    def has_small_regions(self) -> bool:
        """Whether the two rules for a segmenter's flips could differ on its images."""
        if not self._has_areas:
            return True
        areas = self.record.cases["area"].to_numpy()
        return bool(((areas > 0) & (areas < SMALL_REGION)).any())

    def own_way(self, way: str) -> str:
        """A float model ships as it is audited."""
        return way if way in self.ways else "prediction"

    def false_counts(self, way: str) -> Array:
        """For each of `images`, its decisions about things that are not there."""
        decisions = self.record.decisions
        assert decisions is not None
        is_own_way = decisions["as_shipped"].to_numpy() == (self.own_way(way) == "shipped")
        is_false = (decisions["label"].to_numpy() == NOTHING) & is_own_way
        # Copies of an image have the same.
        names = (
            decisions.filter(is_false)
            .group_by(["hash", "image", "split"])
            .aggregate([([], "count_all")])
        )
        counts = dict(zip(names["hash"].to_pylist(), names["count_all"].to_pylist(), strict=True))
        return np.array([counts.get(digest, 0) for digest in self.images.column("hash")], float)

    def predicts(self, images: Images, index: int) -> Array:
        """For each image, whether it has a decision for this class. Any could have one for nothing."""
        if self.summary.task == "classify":
            return np.asarray(images.column("prediction") == index)
        cases = self.record.cases
        column = "decision" if self.summary.task == "segment" else "prediction"
        hashes = cases["hash"].to_numpy()[cases[column].to_numpy() == index]
        return np.isin(images.column("hash"), hashes) | (index == NOTHING)

    @cached_property
    def exposure(self) -> tuple[Array, Array]:
        """Pairs of a swept image's place and a label that it has, nothing included."""
        cases, places = swept_cases(self.record)
        labels = cases["label"].to_numpy()
        if self.summary.task == "classify":
            return places, labels
        pairs = {*zip(places.tolist(), labels.tolist(), strict=True)}
        if self.summary.task != "segment":
            pairs |= {(place, NOTHING) for place in range(len(self.swept))}
        own_places, own_labels = np.reshape(sorted(pairs), (-1, 2)).T
        return own_places, own_labels

    @property
    def ways(self) -> dict[str, str]:
        """The columns of clean predictions, each with the words that open a finding about it."""
        return {"prediction": ""} | ({"shipped": AS_SHIPPED} if self._ships_otherwise() else {})

    def _ships_otherwise(self) -> bool:
        clean = self.summary.clean
        if clean and self.summary.task != "classify":
            # Its boxes or its maps may differ, even where no decision does.
            return clean.shipped_accuracy is not None
        images = self.images
        return "shipped" in images.table.column_names and not np.array_equal(
            images.column("shipped"), images.column("prediction")
        )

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

    def harms_of(self, channel: dict[str, Any]) -> Array:
        """What a channel, which is a row of `channels`, costs each swept image."""
        layer = [x.tensor for x in self.summary.layers].index(channel["layer"])
        flips = self.flips[(self.flips.layer == layer) & (self.flips.channel == channel["channel"])]
        return np.bincount(flips.image, flips.harm, len(self.swept))

    @cached_property
    def is_at_chance(self) -> bool:
        clean = self.summary.clean
        if clean and clean.chance is not None:
            chance = clean.chance
            if self.summary.task == "segment" and clean.targets:
                # One region in each image. An older record counts its small regions too.
                chance = np.count_nonzero(self.images.column("weight")) / clean.targets
            return not clean.decisions or clean.accuracy - chance <= LEAST_LEAD * (1 - chance)
        images = self.images
        return near_chance(
            images.column("label"), images.column("prediction"), len(self.summary.classes)
        )

    @property
    def was_cut_short(self) -> bool:
        """Whether a time budget left it under half of its images, and too few to go by."""
        counts = self.summary.counts
        settings = self.summary.settings
        wanted = min(counts.swept + counts.unswept, settings.sample or counts.images)
        return counts.swept < min(wanted / 2, ENOUGH_IMAGES)
