"""The channels that decide a claim. Every channel is suppressed, exactly, as in an audit."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.explain.record import ChannelEffect
from weaklink.explain.subjects import Claim, Outcome, Subject
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.remote.shift_levels import shift_levels, shift_roots

# How many channels have their effect on the score measured, and how many of those are shown.
MEASURED = 16
SHOWN = 8
# The first layer often matters most, and says least about the class.
FROM_ONE_LAYER = 3
# The steps in which shifts are compared.
LEVELS_PER_DOUBLING = 16


@dataclass(frozen=True)
class Deciders:
    """`Explained` describes these."""

    effects: list[ChannelEffect]
    flipping_channels: int
    flipped_together: int | None


class SweptImage:
    def __init__(
        self,
        subject: Subject,
        inputs: Inputs,
        claims: Sequence[Claim],
        advance: Callable[[float], None],
    ) -> None:
        """`claims` are all about one of the inputs."""
        self._subject = subject
        self._image = inputs.subset([claims[0].row])
        self._claims = list(claims)
        self._swept = remote.sweep_rows(subject.model, self._image, [0], advance, is_brief=True)
        self._outcomes = functools.cache(self._run)

    @functools.cached_property
    def _by_shift(self) -> list[Channel]:
        """Every channel, those that most weaken the image's decisions first."""
        shifts = self._swept.shifts
        channels = [(tensor, index) for tensor, own in shifts.items() for index in range(own.size)]

        def harm(values: Array) -> Array:
            return shift_roots(np.minimum(values[0], 0))

        def measure_exactly(some: list[Channel]) -> Array:
            return harm(remote.exact_shifts(self._subject.model, self._image, some))

        roots = harm(np.hstack(list(shifts.values())))
        levels = shift_levels(channels, roots, measure_exactly, LEVELS_PER_DOUBLING)
        return [channels[place] for place in np.argsort(-levels, kind="stable")]

    def _run(self, *off: Channel) -> list[Outcome]:
        return self._subject.outcomes(self._image, self._claims, off)[0]

    def outcome(self, claim: Claim, *off: Channel) -> Outcome:
        return self._outcomes(*off)[self._claims.index(claim)]

    def deciders(self, claim: Claim, estimates: Mapping[str, Array]) -> Deciders:
        afters = {
            (tensor, int(flip["channel"])): int(flip["after"])
            for tensor, flips in self._swept.flips
            for flip in flips[flips["decision"] == claim.number]
        }
        # A shift is of all of an image's decisions together, so an object's own estimates help.
        by_shift = self._by_shift
        promising = _ranked(estimates)[: MEASURED // 2] if claim.box else []
        flipping = [channel for channel in by_shift if channel in afters]
        measured = list(
            dict.fromkeys([*_spread(flipping, SHOWN), *promising, *_spread(by_shift, MEASURED)])
        )[:MEASURED]

        clean = self.outcome(claim).log_odds
        outcomes = {channel: self.outcome(claim, channel) for channel in measured}
        harmful = [
            x
            for x in measured
            if x in afters or (outcomes[x].holds and outcomes[x].log_odds < clean)
        ]
        shown = _spread(
            sorted(harmful, key=lambda x: (x not in afters, outcomes[x].log_odds)), SHOWN
        )
        effects = [
            ChannelEffect(
                channel=x,
                after=afters.get(x, claim.label),
                score=outcomes[x].score,
                rival=outcomes[x].rival,
            )
            for x in shown
        ]
        counts = range(2, 0 if afters else len(shown) + 1)
        together = next((n for n in counts if not self.outcome(claim, *shown[:n]).holds), None)
        return Deciders(effects, len(afters), together)


def _spread(channels: list[Channel], count: int) -> list[Channel]:
    """So many of the first, in their order. One layer has more than a few only if there is room."""
    seen = Counter[str]()
    is_surplus = {}
    for channel in channels:
        seen[channel[0]] += 1
        is_surplus[channel] = seen[channel[0]] > FROM_ONE_LAYER
    kept = set(sorted(channels, key=is_surplus.__getitem__)[:count])
    return [channel for channel in channels if channel in kept]


def _ranked(values: Mapping[str, Array]) -> list[Channel]:
    """The highest first."""
    channels = [(tensor, index) for tensor, own in values.items() for index in range(len(own))]
    order = np.argsort(-np.concatenate([np.empty(0), *values.values()]), kind="stable")
    return [channels[place] for place in order]
