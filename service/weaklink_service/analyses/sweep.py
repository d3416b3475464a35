"""Suppress each channel in turn, and find the predictions that flip."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.device import in_shares
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.suppressions import SingleChannels
from weaklink_service.engine.whole_model import Fills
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
    whole = network.whole_model(plan.layers)
    for group in plan.groups(images, tally):
        first = group.rows.start
        results = in_shares(network.device, whole.run, list(images[first : group.rows.stop]))
        scores = np.stack(
            [network.class_scores(x.outputs[0], first + i) for i, x in enumerate(results)]
        )
        tally["multiply_adds"] += 2 * len(results) * network.cost
        yield Clean(first, scores)
        # Per layer: [3, images, channels].
        statistics = [
            np.stack(of_layer, axis=1).astype(np.float64)
            for of_layer in zip(*(result.statistics for result in results), strict=True)
        ]
        wanted = [
            _effective(layer, own, fills)
            for layer, own in zip(plan.layers, statistics, strict=True)
        ]
        before = scores.argmax(axis=1)
        for singles, own, after in zip(wanted, statistics, group.settle(wanted), strict=True):
            layer = singles.layer
            flipped = after != before[singles.images]
            rows = singles.images[flipped]
            channels = singles.channels[flipped]
            pairs = len(results) * layer.channels
            tally["skipped"] += pairs - len(after)
            yield Flips(
                layer=layer,
                settled=pairs,
                images=first + rows,
                channels=channels,
                after=after[flipped],
                cosines=cosine(own, _about_zero(layer, fills), layer.positions)[rows, channels],
                value_ratios=value_ratio(own)[rows, channels],
            )


def _about_zero(layer: Layer, fills: Fills) -> Array:
    """What each channel becomes, less the layer's zero point."""
    return fills.of(layer).astype(np.float64) - layer.zero


def _effective(layer: Layer, statistics: Array, fills: Fills) -> SingleChannels:
    """The suppressions that change something: a channel that is zero cannot be zeroed."""
    rows, channels = np.nonzero((statistics[1] != 0) | (_about_zero(layer, fills) != 0))
    return SingleChannels(layer, rows, channels, fills)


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
