"""An audit's record, in the form that the rules read."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.confusion import weights
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.tables import channel_table, swept_cases
from weaklink.audit.record import AuditRecord
from weaklink.data.labels.agreement import near_chance
from weaklink.decisions import NOTHING
from weaklink.gate.bounds import ENOUGH_IMAGES
from weaklink.gate.clean_evidence import CleanEvidence, Sample, Terms

# A model that is no classifier is at chance if it has less than this share of the lead it could have.
LEAST_LEAD = 0.05
HELD_OUT = ("held_out", "unscored")
# These columns of the images are for the model as it ships, and each has a twin for it as audited.
SHIPPED_COLUMNS = {"shipped": "prediction", "shipped_credit": "credit"}


class Evidence(CleanEvidence):
    """What an audit shows of its model, in one way of running it: as audited, or as it ships."""

    terms = Terms("audit", "Audit", "baseline", ("Before", "After"), ("before", "after"))

    def __init__(self, record: AuditRecord, as_shipped: bool = False) -> None:
        self.record = record
        self.summary = summary = record.summary
        thresholds = summary.threshold, summary.candidate_threshold
        super().__init__(summary.task, summary.classes, thresholds, summary.labelled)
        self.as_shipped = as_shipped
        if as_shipped:
            self.opening = "As it ships: "
            self.manner = "as it ships"

    @cached_property
    def ways(self) -> list["Evidence"]:
        """The model as it was audited and, if that can give other answers, as it ships."""
        table = self.images.table
        if "shipped" in table.column_names:
            differs = not np.array_equal(table["shipped"], table["prediction"])
        else:
            # Its boxes or its maps may differ, even where no decision does.
            differs = bool(self.summary.clean and self.summary.clean.shipped_accuracy is not None)
        return [self, Evidence(self.record, as_shipped=True)] if differs else [self]

    def _sample(self, table: pa.Table, total: int, sizes: Array | None) -> Sample:
        """If the classes' sizes are not recorded, the images beyond the table have no known class."""
        labels = weights.strata_of(self.record, table)
        if sizes is None:
            sizes = np.bincount(labels, minlength=len(self.summary.classes))
        return Sample(table, labels, np.append(sizes, max(total - sizes.sum(), 0)))

    @cached_property
    def images(self) -> Sample:
        """All the images that were predicted."""
        table = self.record.predictions
        for shipped, audited in SHIPPED_COLUMNS.items():
            if self.as_shipped and shipped in table.column_names:
                table = table.drop_columns(audited).rename_columns({shipped: audited})
        return self._sample(table, self.summary.counts.images, weights.all_sizes(self.record))

    @cached_property
    def swept(self) -> Sample:
        total = self.summary.counts.swept + self.summary.counts.unswept
        return self._sample(swept_images(self.record), total, weights.sweepable_sizes(self.record))

    @cached_property
    def evaluated(self) -> Sample:
        """The images that accuracy is judged on: all the data, or the held-out set if it has one."""
        if isinstance(self.summary.settings.holdout, float):
            return self.images
        held = self.images.table.filter(np.isin(self.images.column("split"), HELD_OUT))
        sizes = weights.all_sizes(self.record)
        sizes = None if sizes is None else sizes - self.swept.sizes[:-1]
        return self._sample(held, self.images.total - self.swept.total, sizes)

    @cached_property
    def _decisions(self) -> pa.Table:
        decisions = self.record.decisions
        assert decisions is not None
        return decisions.filter(decisions["as_shipped"].to_numpy() == self.as_shipped)

    @property
    def _detections(self) -> pa.Table | None:
        return self.record.detections

    @property
    def recorded_ious(self) -> dict[int, tuple[float, int]]:
        rows = self.summary.per_class
        return {x.class_index: (x.iou, x.images) for x in rows if x.iou is not None and x.images}

    @property
    def recorded_metric(self) -> float | None:
        """The task's usual figure on all the images, as the audit's summary has it."""
        if not (self.summary.clean and (metric := self.summary.clean.metric)):
            return None
        return metric.shipped if self.as_shipped and metric.shipped is not None else metric.value

    def predicts(self, images: Sample, index: int) -> Array:
        """Flags the images that have a decision for this class. Any could have one for nothing."""
        cases = self.record.cases
        hashes = cases["hash"].filter(pc.equal(cases[self.task.changes.decided_column], index))
        return np.asarray(pc.or_(pc.is_in(images.table["hash"], hashes), index == NOTHING))

    @cached_property
    def exposure(self) -> Array:
        """Each pair of a swept image's place and a label that it has, nothing included: [2, pairs]."""
        cases, places = swept_cases(self.record)
        pairs = {*zip(places.tolist(), cases["label"].to_pylist(), strict=True)}
        if self.task.may_decide_nothing:
            pairs |= {(place, NOTHING) for place in range(len(self.swept))}
        return np.reshape(sorted(pairs), (-1, 2)).T

    @cached_property
    def flips(self) -> Flips:
        return Flips.of(self.record)

    @property
    def missed_flips(self) -> int:
        """The most flips that the sweep may have missed, by either of its bounds. An exact one missed none."""
        if (screen := self.summary.sweep.screen) is None:
            return 0
        recall = screen.recall_bound
        by_recall = len(self.flips) * (1 - recall) / recall if recall else 0
        return max(screen.missed_bound, math.ceil(round(by_recall, 6)))

    @cached_property
    def harm_weights(self) -> Array:
        """The factor by which each swept image's harms count in a channel's drop."""
        return weights.swept_weights(self.record)

    @cached_property
    def right_answers(self) -> Array:
        """How much each swept image has to lose."""
        table = self.swept.table
        return np.asarray(weights.weights_of(table) * weights.credits_of(table))

    @cached_property
    def channels(self) -> pa.Table:
        """A row for each channel, the most harmful first."""
        return channel_table(self.flips, self.summary.layers, self.harm_weights)

    @property
    def worst_channel(self) -> dict[str, Any]:
        """The first row of `channels`, with the channel's `name` added."""
        (row,) = self.channels.slice(0, 1).to_pylist()
        return {**row, "name": self.summary.channel_name((row["layer"], row["channel"]))}

    @property
    def widest_channel(self) -> dict[str, Any]:
        """The layer and the index of the channel that costs most, if its corrections are left out."""
        losses = self.flips[self.flips.harm > 0]
        (row,) = channel_table(losses, self.summary.layers, self.harm_weights)[:1].to_pylist()
        return dict(row)

    def flipped(self, flips: Flips) -> Array:
        """Flags the swept images that have one of these flips."""
        return np.bincount(flips.image, minlength=len(self.swept)) > 0

    @property
    def is_fragile(self) -> Array:
        """Flags the swept images that losing some one channel turns wrong."""
        return self.flipped(self.flips.of_kind("violation"))

    def harms_of(self, channel: dict[str, Any]) -> Array:
        """Gives what a channel, which is a row of `channels`, costs each swept image."""
        layer = [each.tensor for each in self.summary.layers].index(channel["layer"])
        flips = self.flips[(self.flips.layer == layer) & (self.flips.channel == channel["channel"])]
        return np.bincount(flips.image, flips.harm, len(self.swept))

    @cached_property
    def is_at_chance(self) -> bool:
        clean = self.summary.clean
        if clean and clean.chance is not None:
            lead = clean.accuracy - clean.chance
            return not clean.decisions or lead <= LEAST_LEAD * (1 - clean.chance)
        labels = self.images.column("label")
        return near_chance(labels, self.images.column("prediction"), len(self.summary.classes))

    @property
    def was_cut_short(self) -> bool:
        """A time budget left the sweep under half of its images, and too few to go by."""
        counts = self.summary.counts
        wanted = min(counts.swept + counts.unswept, self.summary.settings.sample or counts.images)
        return counts.swept < min(wanted / 2, ENOUGH_IMAGES)
