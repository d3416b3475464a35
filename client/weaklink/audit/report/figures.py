"""The one figure that the report, the terminal and a notebook give for each quantity.

A record can hold several, from different samples. Sentences, tables and charts all take theirs from here.
"""

from dataclasses import dataclass
from functools import cached_property

from weaklink.audit.confusion.costs import channel_costs
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.confusion.pairs import PairCounts
from weaklink.audit.confusion.weakest_schema import RankedChannel
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import Confusion
from weaklink.layers import Channel
from weaklink.schema import Interval
from weaklink.statistics import wilson
from weaklink.wording import points_within, share

SHOWN_CHANNELS = 8
# The cost in accuracy from which one channel is worth acting on.
SERIOUS = 0.05
TITLES = {"zero": "Zeroed", "mean": "At its mean", "fills": "Filled"}


@dataclass(frozen=True)
class Estimate:
    value: float
    # 95%. An older record lacks some.
    interval: Interval | None
    images: int

    @property
    def is_above_zero(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    @property
    def in_points(self) -> str:
        return points_within(self.value, self.interval)

    @property
    def as_share(self) -> str:
        return share(self.value, self.interval)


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

    @property
    def accuracy(self) -> Estimate:
        summary = self.summary
        return Estimate(summary.accuracy, summary.accuracy_interval, summary.counts.scored)

    @property
    def set_steps(self) -> list[tuple[list[Channel], Estimate]]:
        """The accuracy left by the weakest set's first two channels, its first three, and so on.

        What the first does alone is its `cost`.
        """
        weakest = self.summary.weakest
        counts = self.summary.counts
        size = counts.effective_scored or counts.scored
        return [
            (weakest.channels[:count], Estimate(left, wilson(left, size), counts.scored))
            for count, left in enumerate(weakest.accuracy[: len(weakest.worst_channels)], 1)
            if count > 1
        ]

    def cost(self, channel: Channel) -> Estimate:
        """In accuracy, when it alone is suppressed as the audit does it."""
        ranked = self.costs[channel]
        return Estimate(ranked.drop, ranked.interval, ranked.images)

    def other_cost(self, channel: Channel) -> Estimate | None:
        """At its mean or, in an audit of means, zeroed. Only the leading channels have one."""
        if (effect := self._effects.get(channel)) is None:
            return None
        images = self.summary.weakest.effect_images
        if self.suppresses_to_mean:
            return Estimate(effect.zeroed, effect.zeroed_interval, images)
        return Estimate(effect.mean, effect.mean_interval, images)

    @property
    def suppresses_to_mean(self) -> bool:
        return self.summary.identity.suppression == "mean"

    @property
    def cost_titles(self) -> tuple[str, str]:
        """Of `cost` and of `other_cost`."""
        other = "zero" if self.suppresses_to_mean else "mean"
        return TITLES[self.summary.identity.suppression], TITLES[other]

    @cached_property
    def serious_at_mean(self) -> dict[Channel, Estimate]:
        """Of the leading channels, those that seem to cost much at their means, the worst first."""
        leading = self._leaders if self.suppresses_to_mean else self._effects
        at_mean = self.cost if self.suppresses_to_mean else self.other_cost
        found = [(x, own) for x in leading if (own := at_mean(x)) and own.value >= SERIOUS]
        return dict(sorted(found, key=lambda pair: -pair[1].value))

    @cached_property
    def worst_channels(self) -> list[Channel]:
        """Those that the chart of costs shows, the worst first."""
        shown = {*self._leaders, *self.serious_at_mean}
        return [channel for channel in self.costs if channel in shown]

    @property
    def _leaders(self) -> list[Channel]:
        return [x.channel for x in list(self.costs.values())[:SHOWN_CHANNELS] if x.drop > 0]
