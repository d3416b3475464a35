"""Suppress each channel in turn, and find the predictions that flip."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.device import in_shares
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.whole import Fills
from weaklink_service.engine.work import Singles
from weaklink_service.graph.layers import Layer


@dataclass(frozen=True)
class Clean:
    first_image: int
    scores: Array


@dataclass(frozen=True)
class Flips:
    layer: Layer
    settled: int
    images: Array
    channels: Array
    after: Array
    cosines: Array
    value_ratios: Array


def sweep(plan: Plan, images: Array, fills: Fills, tally: Counter[str]) -> Iterator[Clean | Flips]:
    network = plan.network
    plan.tune()
    whole = network.whole(plan.layers)
    for group in plan.groups(images, tally):
        first = group.rows.start
        passes = in_shares(network.device, whole.run, list(images[first : group.rows.stop]))
        scores = np.stack(
            [network.class_scores(x.outputs[0], first + i) for i, x in enumerate(passes)]
        )
        tally["multiply_adds"] += 2 * len(passes) * network.cost
        yield Clean(first, scores)
        # Per layer: [3, images, channels], and what each channel becomes, about zero.
        every = [
            np.stack(x, axis=1).astype(np.float64)
            for x in zip(*(x.statistics for x in passes), strict=True)
        ]
        values = [fills.of(layer).astype(np.float64) - layer.zero for layer in plan.layers]
        works = [
            Singles(layer, rows, channels, fills)
            for layer, (_, mass, _), value in zip(plan.layers, every, values, strict=True)
            for rows, channels in [np.nonzero((mass != 0) | (value != 0))]
        ]
        before = scores.argmax(axis=1)
        for work, statistics, value, after in zip(
            works, every, values, group.settle(works), strict=True
        ):
            flipped = after != before[work.images]
            pairs = statistics[0].size
            at = work.images[flipped], work.channels[flipped]
            tally["skipped"] += pairs - len(after)
            yield Flips(
                work.layer, pairs, first + at[0], at[1], after[flipped],
                cosine(statistics, value, work.layer.positions)[at], value_ratio(statistics)[at],
            )  # fmt: skip


def cosine(statistics: Array, value: Array, positions: int) -> Array:
    """Between the layer and the layer with each channel set to its value: [images, channels]."""
    sums, _, squares = statistics
    total = squares.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        others = total - squares
        cosines: Array = (others + value * sums) / np.sqrt(total * (others + value**2 * positions))
    return cosines


def value_ratio(statistics: Array) -> Array:
    """Each channel's share of the layer's absolute sum: [images, channels]."""
    mass = statistics[1]
    with np.errstate(invalid="ignore"):
        ratios: Array = mass / mass.sum(axis=1, keepdims=True)
    return ratios
