"""Decide how many images a stress test uses, and how much it may run. It counts work, and reads no clock.

A *pass* runs the model on all those images under one condition. A *ladder* lists the conditions of
one kind, the mildest first.
"""

import math
from dataclasses import dataclass

from weaklink.conditions import needs
from weaklink.conditions.catalogue import KINDS
from weaklink.conditions.condition import Condition, parse_conditions, usual_conditions
from weaklink.errors import InputError
from weaklink.remote.info import ModelInfo
from weaklink.stress.choices import Choices
from weaklink.subject.prepared import Prepared

# By default the images are sampled so that there are about this many runs of an image, but they
# are never cut below the second figure.
IMAGE_RUNS = 50_000
DEFAULT_SAMPLE = 2_000
# A default run may cost this many multiply-adds, or this many passes if that is more.
WORK = 1.2e13
FEWEST_PASSES = 12
# A screen takes this share of the images, and no fewer than the second figure.
SCREENED_SHARE = 0.1
FEWEST_SCREENED = 32
# Making and sending an image costs about as much as this many multiply-adds: once, and for each value.
WORK_FOR_IMAGE = 2e7
WORK_FOR_VALUE = 1e3


@dataclass(frozen=True)
class Plan:
    ladders: dict[str, list[Condition]]
    # Each kind that does not apply has the reason here.
    skipped: dict[str, str]
    images: int
    # The test may cost this many passes, with the clean one.
    passes: float

    @property
    def conditions(self) -> list[Condition]:
        return [condition for ladder in self.ladders.values() for condition in ladder]

    @property
    def is_whole(self) -> bool:
        """Whether every condition gets a pass. If not, `schedule.py` chooses among them."""
        return self.passes > len(self.conditions)

    @property
    def screened_images(self) -> int:
        return max(round(SCREENED_SHARE * self.images), FEWEST_SCREENED)


def plan_for(choices: Choices, data: Prepared, info: ModelInfo, sample: int | None) -> Plan:
    if data.preprocessing is None and (choices.usual or choices.wants_all or not choices.own):
        raise InputError(
            f"Only a condition of your own can be applied, since {needs.NO_PIXELS}. Give image "
            "files, or arrays of unscaled pixels with --preprocess. Or give --condition NAME=FILE.npz with "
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
    if not choices.is_default or images <= 2 * FEWEST_SCREENED:
        return Plan(ladders, skipped, images, passes)
    affordable = max(WORK / (images * for_image), FEWEST_PASSES)
    return Plan(ladders, skipped, images, min(affordable, passes))
