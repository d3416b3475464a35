"""Where channels, or groups of them, respond most."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from weaklink import remote
from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model

Groups = Sequence[Sequence[Channel]]


@dataclass(frozen=True, order=True)
class Peak:
    value: float
    row: int
    position: int


def peaks(model: Model, inputs: Inputs, groups: Groups) -> Iterator[list[Peak]]:
    """For each image, each group's peak."""
    for row, responses in enumerate(remote.get_maps(model, inputs, groups)):
        pairs = zip(responses.peaks, responses.positions, strict=True)
        yield [Peak(value, row, position) for value, position in pairs]


def top_peaks(
    model: Model,
    inputs: Inputs,
    groups: Groups,
    count: int,
    advance: Callable[[int], None] = lambda _: None,
) -> list[list[Peak]]:
    """For each group, its highest peaks above zero, one an image."""
    heaps: list[list[Peak]] = [[] for _ in groups]
    for of_image in peaks(model, inputs, groups):
        for heap, peak in zip(heaps, of_image, strict=True):
            if peak.value > 0:
                heapq.heappush(heap, peak)
            if len(heap) > count:
                heapq.heappop(heap)
        advance(1)
    return [sorted(heap, reverse=True) for heap in heaps]


def group_maps(model: Model, inputs: Inputs, groups: Groups) -> Iterator[list[Array]]:
    """For each image, each group's map: the mean over its channels of max(value, 0)."""
    return (responses.maps for responses in remote.get_maps(model, inputs, groups, whole=True))
