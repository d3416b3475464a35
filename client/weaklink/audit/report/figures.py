"""The one figure that the report, the terminal and a notebook give for each quantity.

A record can hold several, from different samples. Sentences, tables and charts all take theirs from here.
The untouched model has one accuracy, that of all its predicted images. Its accuracy on a sample of
them is never given: a sample gives only what is lost or left with channels off.
"""

from functools import cached_property

import numpy as np

from weaklink.audit.confusion.costs import channel_costs
from weaklink.audit.confusion.dependence import dependences
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.pairs import PairCounts, contrastable_classes
from weaklink.audit.confusion.weakest_schema import RankedChannel
from weaklink.audit.confusion.weights import (
    all_sizes,
    credits_of,
    scored_images,
    strata_of,
    weights_of,
)
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.estimates import Accuracy, Cost, is_narrow, tells_from
from weaklink.audit.schema import Confusion, Dependence
from weaklink.layers import Channel
from weaklink.schema import Interval
from weaklink.statistics import effective_size, image_weights, wilson

SHOWN_CHANNELS = 8
# The cost in accuracy from which one channel is worth acting on.
SERIOUS = 0.05
TITLES = {"zero": "Zeroed", "mean": "At its mean", "fills": "Filled"}
# The first channels of the weakest set, and the accuracy that they leave on the scored images.
Step = tuple[list[Channel], Accuracy]


class Figures:
    def __init__(self, record: AuditRecord) -> None:
        self.record = record
        self.summary = record.summary
        self._effects = {effect.channel: effect for effect in self.summary.weakest.effects}

    @cached_property
    def flips(self) -> Flips:
        return Flips.of(self.record)

    @cached_property
    def costs(self) -> dict[Channel, RankedChannel]:
        return channel_costs(self.record, self.flips)

    @cached_property
    def pairs(self) -> PairCounts:
        return PairCounts.of(self.record, self.flips)

    def nearest_pairs(self, count: int) -> list[Confusion]:
        """Those that one channel causes in most images."""
        return [self.pairs.confusion(pair) for pair in self.pairs.nearest[:count]]

    @property
    def predicted_images(self) -> int:
        return len(self.record.predictions)

    @cached_property
    def accuracy(self) -> Accuracy:
        """Of the untouched model, on all the images that were predicted."""
        record = self.record
        images = record.predictions
        clean = self.summary.clean
        value = clean.accuracy if clean else float(credits_of(images).mean())
        weights = image_weights(strata_of(record, images), all_sizes(record), weights_of(images))
        interval = wilson(value, effective_size(weights))
        return Accuracy(value, interval if is_narrow(interval) else None, len(images))

    @cached_property
    def _steps(self) -> list[Step]:
        """Those of two or more channels that lower the accuracy. The first channel has its `cost`."""
        summary = self.summary
        weakest = summary.weakest
        return [
            (weakest.channels[:count], self._left(left))
            for count, left in enumerate(weakest.accuracy[: len(weakest.worst_channels)], 1)
            if count > 1 and left < min(summary.accuracy, self.accuracy.value)
        ]

    def _left(self, value: float) -> Accuracy:
        interval = self._on_scored(value)
        tells = is_narrow(interval) and tells_from(interval, self.accuracy.value)
        return Accuracy(value, interval if tells else None, self.summary.counts.scored)

    def _on_scored(self, accuracy: float) -> Interval:
        counts = self.summary.counts
        return wilson(accuracy, counts.effective_scored or counts.scored)

    @property
    def could_lose_any(self) -> bool:
        """Whether the untouched model has anything right in the swept images."""
        swept = swept_images(self.record)
        return bool(np.any(weights_of(swept) * credits_of(swept)))

    @property
    def weakest_set(self) -> Step | None:
        """All of it, if it has several channels and seems to do harm."""
        return self._steps[-1] if self._steps else None

    @property
    def set_steps(self) -> list[Step]:
        """Its first two channels, its first three and so on, if the whole of it clearly does harm."""
        is_harmful = self.weakest_set and self._is_clearly_lower(self.weakest_set[1].value)
        return self._steps if is_harmful else []

    def _is_clearly_lower(self, left: float) -> bool:
        """Than the untouched accuracy: by their intervals, or since the same images lose over half."""
        summary = self.summary
        if self._on_scored(left)[1] < summary.accuracy_interval[0]:
            return True
        scored = scored_images(self.record)
        had_any_right = int(np.count_nonzero(weights_of(scored) * credits_of(scored)))
        return wilson(left / summary.accuracy, max(had_any_right, 1))[1] < 0.5

    def cost(self, channel: Channel) -> Cost:
        """In accuracy, when it alone is suppressed as the audit does it."""
        ranked = self.costs[channel]
        return Cost(ranked.drop, ranked.interval, ranked.images)

    def other_cost(self, channel: Channel) -> Cost | None:
        """At its mean or, in an audit of means, zeroed. Only some leading channels have a known one."""
        cost = self._measured_otherwise(channel)
        return cost if cost and cost.is_known else None

    def _measured_otherwise(self, channel: Channel) -> Cost | None:
        if (effect := self._effects.get(channel)) is None:
            return None
        images = self.summary.weakest.effect_images
        if self.suppresses_to_mean:
            return Cost(effect.zeroed, effect.zeroed_interval, images)
        return Cost(effect.mean, effect.mean_interval, images)

    @property
    def suppresses_to_mean(self) -> bool:
        return self.summary.identity.suppression == "mean"

    @property
    def cost_titles(self) -> tuple[str, str]:
        """Of `cost` and of `other_cost`."""
        other = "zero" if self.suppresses_to_mean else "mean"
        return TITLES[self.summary.identity.suppression], TITLES[other]

    @property
    def shown_cost_titles(self) -> tuple[str, ...]:
        """Those of which the worst channels have a figure."""
        has_other = any(map(self.other_cost, self.worst_channels))
        return self.cost_titles if has_other else self.cost_titles[:1]

    @cached_property
    def serious_at_mean(self) -> dict[Channel, Cost]:
        """Of the leading channels, those that seem to cost much at their means, the worst first."""
        leading = self._leaders if self.suppresses_to_mean else self._effects
        at_mean = self.cost if self.suppresses_to_mean else self._measured_otherwise
        found = [(x, own) for x in leading if (own := at_mean(x)) and own.value >= SERIOUS]
        return dict(sorted(found, key=lambda pair: -pair[1].value))

    @cached_property
    def worst_channels(self) -> list[Channel]:
        """Those that the chart of costs shows, the worst first."""
        shown = {*self._leaders, *self.serious_at_mean}
        return [
            channel for channel in self.costs if channel in shown and self.cost(channel).is_known
        ]

    @cached_property
    def dependences(self) -> dict[int, list[Dependence]]:
        """By class. An earlier version recorded some that other classes share, and those are left out."""
        if not any(own.depends_on for own in self.summary.per_class):
            return {}
        alone = dependences(self.flips, self.summary.layers, self.record.cases)
        found = {}
        for own in self.summary.per_class:
            channels = {x.channel for x in alone.get(own.class_index, [])}
            # The record's patches are of its first channel, so no other may take that place.
            if own.depends_on and own.depends_on[0].channel in channels:
                found[own.class_index] = [x for x in own.depends_on if x.channel in channels]
        return found

    @cached_property
    def classes_to_contrast(self) -> list[int]:
        """Those that `weaklink contrast` would take."""
        return contrastable_classes(self.record) if self.summary.task == "classify" else []

    @property
    def _leaders(self) -> list[Channel]:
        return [x.channel for x in list(self.costs.values())[:SHOWN_CHANNELS] if x.drop > 0]
