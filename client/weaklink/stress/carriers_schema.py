"""The schema of `carriers` in stress.json: the channels through which a condition does its harm."""

from typing import Literal

from pydantic import Field

from weaklink.layers import Channel
from weaklink.schema import Interval, Schema

Verdict = Literal["few", "spread", "unproven", "too_few_images", "no_layers"]
# Carriers win back this share of the harm, and this many times what random channels do.
LEAST_RESTORED = 0.5
TIMES_CONTROL = 2


class Restoration(Schema):
    """What the channels win back when they take their clean values, on images that did not choose them."""

    images: int
    # These images lose credit or IoU, or gain false decisions. This share of that loss comes back.
    restored: float
    interval: Interval
    # As many random channels of the same layers win back this share, in the mean over a few draws.
    control: float


class Carriers(Schema):
    # The condition is written as an option, such as "blur=2", and in words.
    condition: str
    words: str
    # "few" means that the channels win back at least half of the harm, and clearly more than random
    # ones. "spread" means that they do not, and "unproven" that the images are too few to tell.
    verdict: Verdict
    # These are the best that were found, whatever the verdict, with their short names.
    channels: list[Channel] = Field(default_factory=list)
    names: list[str] = Field(default_factory=list)
    proof: Restoration | None = None
    # This many harmed images chose them, from this many channels.
    search_images: int = 0
    searched_channels: int = 0
    # Without gradients, only the channels that the condition changes most are tried.
    used_gradients: bool = False
    # The search and the proof together cost as much as one plain pass over this many images.
    passes: int = 0
