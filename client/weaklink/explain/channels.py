"""Find the channels that a decision rests on. Each is suppressed in turn, exactly as in an audit."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.explain.record import ChannelEffect
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.remote.shift_levels import shift_levels, shift_roots
from weaklink.tasks.tracking import Decision, DecisionTracker, Outcome

# This many channels have their effect on the score measured, and this many of those are shown.
MEASURED = 16
SHOWN = 8
# One layer gives more channels than this only if there is room. The first layer often matters most,
# and says least about the class.
FROM_ONE_LAYER = 3
# Shifts are compared in steps of this fineness.
LEVELS_PER_DOUBLING = 16


class SweptImage:
    """The sweep of the one image that all these decisions are about."""

    def __init__(
        self,
        tracker: DecisionTracker,
        inputs: Inputs,
        decisions: Sequence[Decision],
        advance: Callable[[float], None],
    ) -> None:
        self._model = tracker.model
        self._image = inputs.subset([decisions[0].row])
        self._decisions = decisions
        self._swept = remote.sweep_rows(self._model, self._image, [0], advance, is_brief=True)
        self._outcomes = functools.cache(lambda *off: tracker.outcomes(self._image, decisions, off))

    def outcome(self, decision: Decision, *off: Channel) -> Outcome:
        """Say how the decision stands with these channels suppressed together."""
        return self._outcomes(*off)[0][self._decisions.index(decision)]

    def flips(self, decision: Decision) -> dict[Channel, int]:
        """Give each channel that flips the decision alone, with the class that takes its place."""
        return {
            (tensor, int(flip["channel"])): int(flip["after"])
            for tensor, flips in self._swept.flips
            for flip in flips[flips["decision"] == decision.number]
        }

    def effects(self, decision: Decision, estimates: Mapping[str, Array]) -> list[ChannelEffect]:
        """Measure the channels that decide it most: those that flip it, then those that weaken it.

        `estimates` has each channel's part in the decision by the gradient, by tensor name.
        """
        flips = self.flips(decision)
        flipping = _spread([channel for channel in self._by_shift if channel in flips], SHOWN)
        # A shift is of all of an image's decisions together, so an object's own estimates help.
        promising = _highest_first(estimates)[: MEASURED // 2] if decision.box else []
        candidates = dict.fromkeys([*flipping, *promising, *_spread(self._by_shift, MEASURED)])
        outcomes = {x: self.outcome(decision, x) for x in list(candidates)[:MEASURED]}

        clean = self.outcome(decision)
        harmful = [
            channel
            for channel, outcome in outcomes.items()
            if channel in flips or (outcome.holds and outcome.log_odds < clean.log_odds)
        ]
        harmful.sort(key=lambda channel: (channel not in flips, outcomes[channel].log_odds))
        return [
            ChannelEffect(
                channel=channel,
                after=flips.get(channel, decision.class_index),
                score=outcomes[channel].score,
                rival=outcomes[channel].rival,
            )
            for channel in _spread(harmful, SHOWN)
        ]

    def flipped_together(self, decision: Decision, channels: Sequence[Channel]) -> int | None:
        """Count how many of the first channels it takes to flip the decision, from two on."""
        counts = range(2, len(channels) + 1)
        return next((n for n in counts if not self.outcome(decision, *channels[:n]).holds), None)

    @functools.cached_property
    def _by_shift(self) -> list[Channel]:
        """Order all the channels by how much their loss weakens the image's decisions."""
        shifts = self._swept.shifts
        channels = [(tensor, index) for tensor, row in shifts.items() for index in range(row.size)]

        def harm(values: Array) -> Array:
            return shift_roots(np.minimum(values[0], 0))

        def measure_exactly(some: list[Channel]) -> Array:
            return harm(remote.exact_shifts(self._model, self._image, some))

        roots = harm(np.hstack(list(shifts.values())))
        levels = shift_levels(channels, roots, measure_exactly, LEVELS_PER_DOUBLING)
        return [channels[place] for place in np.argsort(-levels, kind="stable")]


def _spread(channels: list[Channel], count: int) -> list[Channel]:
    """Take this many of the first channels, in their order, and few from any one layer."""
    seen = Counter[str]()
    is_surplus = {}
    for channel in channels:
        seen[channel[0]] += 1
        is_surplus[channel] = seen[channel[0]] > FROM_ONE_LAYER
    kept = set(sorted(channels, key=is_surplus.__getitem__)[:count])
    return [channel for channel in channels if channel in kept]


def _highest_first(by_tensor: Mapping[str, Array]) -> list[Channel]:
    values = {(tensor, at): x for tensor, row in by_tensor.items() for at, x in enumerate(row)}
    return sorted(values, key=lambda channel: -values[channel])
