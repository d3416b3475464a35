"""Decide how many images a stress test uses, and which conditions it runs. It counts work, and reads no clock.

A *pass* runs the model on all those images under one condition. A *ladder* lists the conditions of
one kind, the mildest first.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from weaklink.conditions import needs
from weaklink.conditions.catalogue import KINDS
from weaklink.conditions.condition import Condition, parse_conditions, usual_conditions
from weaklink.errors import InputError
from weaklink.remote.info import ModelInfo
from weaklink.stress.choices import Choices
from weaklink.stress.record import ConditionFigures
from weaklink.subject.prepared import Prepared

# By default the images are sampled so that there are about this many runs of an image, but they
# are never cut below the second figure.
IMAGE_RUNS = 50_000
DEFAULT_SAMPLE = 2_000
# A default run does every usual strength if that costs at most this many multiply-adds. If not, it
# makes at most this many passes, with the clean one.
CHEAP_WORK = 8e12
MOST_PASSES = 22
# Making and sending an image costs about as much as this many multiply-adds: once, and for each value.
WORK_FOR_IMAGE = 2e7
WORK_FOR_VALUE = 1e3


@dataclass(frozen=True)
class Plan:
    ladders: dict[str, list[Condition]]
    # Each kind that does not apply has the reason here.
    skipped: dict[str, str]
    images: int
    # It is false if only some of the conditions will run.
    is_whole: bool

    @property
    def conditions(self) -> list[Condition]:
        return [condition for ladder in self.ladders.values() for condition in ladder]

    @property
    def most_passes(self) -> int:
        whole = 1 + len(self.conditions)
        return whole if self.is_whole else min(whole, MOST_PASSES)

    def steps(self, measured: Mapping[Condition, ConditionFigures]) -> Iterator[Condition]:
        """Yields the next condition to run. The caller adds it to `measured` before it asks again.

        A costly job tries each kind at its strongest, which clears many kinds in one pass. It then
        steps down wherever the loss is largest, since the mildest harm is most likely there.
        """
        if self.is_whole:
            yield from self.conditions
            return
        yield from (ladder[-1] for ladder in self.ladders.values())
        while 1 + len(measured) < MOST_PASSES:
            losses = dict(_steps_down(list(self.ladders.values()), measured))
            if not losses:
                return
            yield max(losses, key=losses.__getitem__)


def _steps_down(
    ladders: Sequence[list[Condition]], measured: Mapping[Condition, ConditionFigures]
) -> Iterator[tuple[Condition, float]]:
    """Yields each condition that has not run and lies just below a harmful one, with that one's loss."""
    for ladder in ladders:
        for milder, stronger in itertools.pairwise(ladder):
            figures = measured.get(stronger)
            if milder not in measured and figures and figures.status == "harmful":
                yield milder, figures.losses[0].loss


def plan_for(choices: Choices, data: Prepared, info: ModelInfo, sample: int | None) -> Plan:
    if data.preprocessing is None and (choices.usual or choices.wants_all or not choices.own):
        raise InputError(
            f"Only a condition of your own can be applied, since {needs.NO_PIXELS}. Give image "
            "files, or arrays of pixels with --preprocess. Or give --condition NAME=FILE.npz with "
            "the same arrays changed, or --condition FILE.py:FUNCTION."
        )
    conditions: list[Condition] = [*choices.own, *parse_conditions(choices.usual, data)]
    skipped = {}
    if choices.is_default or choices.wants_all:
        for kind in KINDS.values():
            if reason := kind.why_not(data):
                skipped[kind.name] = reason
            else:
                conditions += usual_conditions(kind, data)
    ladders: dict[str, list[Condition]] = {condition.name: [] for condition in conditions}
    for condition in sorted(dict.fromkeys(conditions), key=lambda each: each.severity):
        ladders[condition.name].append(condition)

    passes = 1 + sum(map(len, ladders.values()))
    images = min(len(data.dataset), sample or max(IMAGE_RUNS // passes, DEFAULT_SAMPLE))
    for_image = info.cost + WORK_FOR_IMAGE + WORK_FOR_VALUE * math.prod(info.image_shape)
    is_cheap = passes * images * for_image <= CHEAP_WORK
    return Plan(ladders, skipped, images, is_whole=is_cheap or not choices.is_default)
