"""Where channels, or groups of them, respond most."""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from weaklink.model import Images, Model, channel_sets
from weaklink.record.schema import Channel
from weaklink_proto.tensors import Array, decode

Groups = Sequence[Sequence[Channel]]


@dataclass(frozen=True, order=True)
class Peak:
    value: float
    row: int
    position: int


def peaks(model: Model, x: Images, groups: Groups) -> Iterator[list[Peak]]:
    """For each image, each group's peak."""
    calls = model.calls("GetMaps", x, model.description.cost, groups=channel_sets(groups))
    for row, reply in enumerate(reply for replies in calls for reply in replies):
        yield [Peak(value, row, at) for value, at in zip(reply.peaks, reply.positions, strict=True)]


def top_peaks(
    model: Model,
    x: Images,
    groups: Groups,
    count: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[Peak]]:
    """For each group, its highest peaks above zero, one an image."""
    best: list[list[Peak]] = [[] for _ in groups]
    for found in peaks(model, x, groups):
        for heap, peak in zip(best, found, strict=True):
            if peak.value > 0:
                (heapq.heappush if len(heap) < count else heapq.heappushpop)(heap, peak)
        advance(1)
    return [sorted(heap, reverse=True) for heap in best]


def maps(model: Model, x: Images, groups: Groups) -> Iterator[list[Array]]:
    """For each image, each group's map: the mean over its channels of max(value, 0)."""
    size = 4 * len(groups) * max(math.prod(layer.size) for layer in model.layers)
    calls = model.calls(
        "GetMaps", x, model.description.cost, size, groups=channel_sets(groups), whole=True
    )
    return ([decode(tensor) for tensor in reply.maps] for replies in calls for reply in replies)
