"""Find how strongly channels respond to images, and where.

A *group* is some channels of one layer. Its map is the mean over them of max(value, 0).
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model

Groups = Sequence[Sequence[Channel]]


@dataclass(frozen=True, order=True)
class Peak:
    """The highest value of a group's map in one image."""

    value: float
    # The image's row in the inputs, and the value's index in the flattened map.
    row: int
    position: int


def peaks(model: Model, inputs: Inputs, groups: Groups) -> Iterator[list[Peak]]:
    """Yield the peak of every group, one image at a time."""
    for row, responses in enumerate(remote.get_maps(model, inputs, groups)):
        pairs = zip(responses.peaks, responses.positions, strict=True)
        yield [Peak(value, row, position) for value, position in pairs]


def top_peaks(
    model: Model,
    inputs: Inputs,
    groups: Groups,
    count: int,
    advance: Callable[[int], None] = lambda _: None,
    rows: Sequence[int] | None = None,
) -> list[list[Peak]]:
    """Find each group's highest peaks above zero, the highest first, and at most one in an image.

    If `rows` is given, only those of the inputs are searched.
    """
    rows = range(inputs.count) if rows is None else rows
    # Tuples of a peak's value, place and position compare much sooner than peaks do.
    heaps: list[list[tuple[float, int, int]]] = [[] for _ in groups]
    for place, found in enumerate(remote.get_maps(model, inputs.subset(rows), groups)):
        for heap, value, position in zip(heaps, found.peaks, found.positions, strict=True):
            if value > 0:
                heapq.heappush(heap, (value, place, position))
            if len(heap) > count:
                heapq.heappop(heap)
        advance(1)
    highest_first = (sorted(heap, reverse=True) for heap in heaps)
    return [[Peak(value, rows[place], at) for value, place, at in x] for x in highest_first]


def group_maps(model: Model, inputs: Inputs, groups: Groups) -> Iterator[list[Array]]:
    """Yield the whole map of every group, one image at a time."""
    return (responses.maps for responses in remote.get_maps(model, inputs, groups, whole=True))


def channel_means(
    model: Model, inputs: Inputs, advance: Callable[[int], None] = lambda _: None
) -> dict[str, Array]:
    """Average each channel over each image's positions: [images, channels], by tensor name."""
    means = []
    for summaries in remote.summarize(model, inputs):
        means.append({tensor: summary.mean for tensor, summary in summaries.items()})
        advance(1)
    return {tensor: np.array([image[tensor] for image in means]) for tensor in model.chosen}
