"""Suppress each channel in turn, and find the decisions that flip."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.suppress import ChannelSet, keep_tables
from weaklink_service.engine.plan import Exact, Plan
from weaklink_service.engine.suppressions import Fills, SingleChannels
from weaklink_service.graph.layers import Layer
from weaklink_service.tasks.task import Decisions


@dataclass(frozen=True)
class Clean:
    first_image: int
    decisions: list[Decisions]


@dataclass(frozen=True)
class Flips:
    layer: Layer
    settled: int
    # FLIPs, and beside each its image, its channel, and that one's part in the layer.
    flips: Array
    images: Array
    channels: Array
    cosines: Array
    value_ratios: Array
    # For all the pairs, [images, channels]: how far the decisions moved.
    shifts: Array


def sweep(
    plan: Plan,
    images: Array,
    fills: Fills,
    tally: Counter[str],
    only: ChannelSet = (),
    regions: Array | None = None,
    is_brief: bool = False,
    is_exact: bool = False,
    pairs: Array | None = None,
) -> Iterator[Clean | Flips]:
    """Of every channel of the plan's layers, or of `only` these. The .proto describes the rest."""
    network = plan.network
    is_swept = _swept_pairs(plan.layers, len(images), only, pairs)
    if is_brief:
        plan.tune_if_repaid(sum(x.cost * float(own.sum()) for x, own in is_swept.items()) / 4)
    elif not is_exact:
        plan.tune()
    # A call for a few channels ranks them, and its boxes are graded but never stored.
    exact = Exact.SHIFTS if is_exact else Exact.FLIPS if only else Exact.BOXES
    last = [plan.layers[0], *(layer for layer in plan.layers if is_swept[layer].any())][-1]
    for group in plan.groups(images, tally, last=last):
        first = group.rows.start
        own_rows = slice(first, group.rows.stop)
        results = plan.clean_runs(images[own_rows])
        clean = [network.decide(result, first + row) for row, result in enumerate(results)]
        tally["multiply_adds"] += 2 * len(results) * network.cost
        yield Clean(first, clean)

        comparison = network.task.against(clean, None if regions is None else regions[own_rows])
        # Per layer: [3, images, channels].
        statistics = [
            np.stack(of_layer, axis=1).astype(np.float64)
            for of_layer in zip(*(result.statistics for result in results), strict=True)
        ]
        wanted = [
            _effective(layer, own, fills, is_swept[layer][own_rows])
            for layer, own in zip(plan.layers, statistics, strict=True)
        ]
        for singles, own, settled in zip(
            wanted, statistics, group.settle(wanted, comparison, exact), strict=True
        ):
            layer = singles.layer
            flipped = settled.flips["row"]
            rows = singles.images[flipped]
            channels = singles.channels[flipped]
            count = int(is_swept[layer][own_rows].sum())
            tally["skipped"] += count - len(singles.images)
            shifts = np.zeros((len(results), layer.channels), np.float32)
            shifts[singles.images, singles.channels] = settled.shifts
            yield Flips(
                layer=layer,
                settled=count,
                flips=settled.flips,
                images=first + rows,
                channels=channels,
                cosines=cosine(own, _about_zero(layer, fills), layer.positions)[rows, channels],
                value_ratios=value_ratio(own)[rows, channels],
                shifts=shifts,
            )


def _swept_pairs(
    layers: Sequence[Layer], images: int, only: ChannelSet, pairs: Array | None
) -> dict[Layer, Array]:
    """Mark the pairs that are to be suppressed: [images, channels] for each layer."""
    is_swept = {}
    start = 0
    for layer, kept in keep_tables(layers, [only]).items():
        is_swept[layer] = np.broadcast_to(~kept if only else kept, (images, layer.channels))
        if pairs is not None:
            is_swept[layer] = is_swept[layer] & pairs[:, start : start + layer.channels]
        start += layer.channels
    return is_swept


def _about_zero(layer: Layer, fills: Fills) -> Array:
    """What each channel becomes, less the layer's zero point."""
    return fills.of(layer).astype(np.float64) - layer.zero


def _effective(layer: Layer, statistics: Array, fills: Fills, is_swept: Array) -> SingleChannels:
    """The suppressions that change something: a channel that is zero cannot be zeroed."""
    changes = (statistics[1] != 0) | (_about_zero(layer, fills) != 0)
    rows, channels = np.nonzero(changes & is_swept)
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
