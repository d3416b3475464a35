"""What layers do untouched: maps of groups of channels, values at points, and overlap with masks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.suppress import ChannelSet, layer_of
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.errors import not_finite
from weaklink_service.graph.layers import Layer

# How many channels are enlarged at a time.
BLOCK = 16

Result = TypeVar("Result")


def _each(
    network: Network,
    layers: Sequence[Layer],
    images: Array,
    reduce: Callable[[int, dict[Layer, Array]], Result],
    arrange: Callable[[Layer, Array], Array] = Layer.planes,
) -> Iterator[Result]:
    """`reduce` gets an image's row, and its layers as [channels, *size]."""
    whole = network.whole_model((), [layer.tensor for layer in layers])

    def run(row: int) -> Result:
        values = whole.run(images[row]).exposed
        if not all(np.isfinite(x).all() for x in values):
            raise not_finite("an activation", row)
        return reduce(
            row, {layer: arrange(layer, x) for layer, x in zip(layers, values, strict=True)}
        )

    return across_lanes(network.device, run, range(len(images)))


def maps(
    network: Network, layers: Sequence[Layer], images: Array, groups: Sequence[ChannelSet]
) -> Iterator[list[Array]]:
    """For each image, each group's mean of max(value, 0)."""
    members = [layer_of(group) for group in groups]

    def group_maps(_: int, planes: dict[Layer, Array]) -> list[Array]:
        rectified = (np.maximum(planes[layer][channels], 0) for layer, channels in members)
        return [np.asarray(values.mean(axis=0)) for values in rectified]

    return _each(network, layers, images, group_maps)


def summaries(network: Network, layers: Sequence[Layer], images: Array) -> dict[Layer, Array]:
    """The mean, the minimum and the maximum over positions, as stored: [images, 3, channels]."""

    def summarise(_: int, planes: dict[Layer, Array]) -> list[Array]:
        flat = (x.reshape(len(x), -1) for x in planes.values())
        return [np.stack([x.mean(axis=1), x.min(axis=1), x.max(axis=1)]) for x in flat]

    columns = zip(*_each(network, layers, images, summarise, Layer.about_zero), strict=True)
    return {x: np.stack(rows) + np.float32(x.zero) for x, rows in zip(layers, columns, strict=True)}


def at_points(planes: Array, points: Array) -> Array:
    """[channels, *size] -> [points, channels]."""
    return planes.reshape(len(planes), -1)[:, points].T


def sample(network: Network, images: Array, points: Mapping[Layer, Array]) -> dict[Layer, Array]:
    def pick(row: int, planes: dict[Layer, Array]) -> list[Array]:
        return [at_points(planes[layer], chosen[row]) for layer, chosen in points.items()]

    columns = zip(*_each(network, list(points), images, pick), strict=True)
    return {layer: np.concatenate(rows) for layer, rows in zip(points, columns, strict=True)}


def resized(planes: Array, size: Sequence[int]) -> Array:
    """Bilinear, between the centres of pixels: [channels, height, width] -> [channels, *size]."""
    for axis, wanted in enumerate(size, 1):
        if (own := planes.shape[axis]) != wanted:
            at = np.clip((np.arange(wanted) + 0.5) * own / wanted - 0.5, 0, own - 1)
            below = planes.take(np.floor(at).astype(int), axis)
            share = (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            planes = below + (planes.take(np.ceil(at).astype(int), axis) - below) * share
    return planes


def _binned(planes: Array, ranges: Array, bins: int) -> Array:
    """[channels, *size], with each channel's range [2, channels] -> bins [channels, pixels]."""
    low, high = ranges[..., None].astype(np.float32)
    bins_per_unit = (bins - 1) / np.maximum(high - low, 1e-30)
    # The slack keeps a minimum that rounding has moved in bin 0.
    steps = (planes.reshape(len(planes), -1) - low) * bins_per_unit - np.float32(0.01)
    return np.asarray(np.ceil(steps).clip(0, bins - 1).astype(np.int32))


def dissect(
    network: Network,
    images: Array,
    masks: Array,
    ranges: Mapping[Layer, Array],
    bins: int,
    thresholds: Mapping[Layer, Array],
) -> dict[Layer, Array]:
    """Histograms [channels, bins] or, given thresholds, overlaps [variants, labels, channels]."""

    def count(row: int, planes: dict[Layer, Array]) -> list[Array]:
        mask = masks[row]
        labels = [label for label in np.unique(mask).tolist() if label]
        pixels = {label - 1: np.flatnonzero(mask == label) for label in labels}
        results = []
        for layer, values in planes.items():
            shape = thresholds[layer].shape if thresholds else (layer.channels, bins)
            counts = np.zeros(shape, np.int64)
            for start in range(0, layer.channels, BLOCK):
                block = slice(start, start + BLOCK)
                binned = _binned(resized(values[block], mask.shape), ranges[layer][:, block], bins)
                if thresholds:
                    for label, own in pixels.items():
                        is_on = binned[:, own] >= thresholds[layer][:, label, block, None]
                        counts[:, label, block] = is_on.sum(axis=2)
                else:
                    counts[block] = [np.bincount(channel, minlength=bins) for channel in binned]
            results.append(counts)
        return results

    totals: dict[Layer, Array] = {}
    for counts in _each(network, list(ranges), images, count):
        totals = {layer: totals.get(layer, 0) + x for layer, x in zip(ranges, counts, strict=True)}
    return totals
