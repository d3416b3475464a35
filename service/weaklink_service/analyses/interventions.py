"""What changing some channels does to later layers and to the output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.responses import at_points
from weaklink_service.analyses.suppress import ChannelSet, suppressing
from weaklink_service.engine.branches import Branches, layers_of
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.engine.suppressions import Fills
from weaklink_service.graph.intervention import (
    Intervention,
    Kind,
)
from weaklink_service.graph.layers import Layer


def joint_histograms(
    network: Network,
    layers: Sequence[Layer],
    images: Array,
    sets: Sequence[ChannelSet],
    points: Mapping[Layer, Array],
    edges: Mapping[Layer, Array],
) -> dict[Layer, Array]:
    """Per watched layer: [sets, channels, bin when untouched, bin with the set off]."""
    changes = [suppressing(layers, channels, Fills()) for channels in sets]
    branches = Branches(
        network, [*map(layers_of, changes)], [layer.tensor for layer in points], Kind.CONSTANT
    )

    def bins_of(layer: Layer, values: Array, row: int) -> Array:
        """The bin of each channel at each of the image's points: [points, channels]."""
        sampled = at_points(layer.planes(values), points[layer][row])
        return np.asarray((sampled[..., None] > edges[layer]).sum(axis=2, dtype=np.uint8))

    def run(row: int) -> list[dict[Layer, Array]]:
        """For the untouched model, and then for each change."""
        clean = branches.prefix(images[row])
        outputs = (
            zip(points, branches.run(clean, change), strict=True) for change in [[], *changes]
        )
        return [{layer: bins_of(layer, values, row) for layer, values in own} for own in outputs]

    by_image = list(across_lanes(network.device, run, range(len(images))))
    counts = {}
    for layer in points:
        before, *afters = (
            np.concatenate([own[layer] for own in of_change])
            for of_change in zip(*by_image, strict=True)
        )
        counts[layer] = _joint_counts(before, afters, bins=edges[layer].shape[1] + 1)
    return counts


def _joint_counts(before: Array, afters: Sequence[Array], bins: int) -> Array:
    """From bins [points, channels]: [len(afters), channels, bin before, bin after]."""
    channels = before.shape[1]
    cells = (np.arange(channels) * bins + before) * bins
    tables = [
        np.bincount((cells + after).reshape(-1), minlength=channels * bins**2) for after in afters
    ]
    return np.reshape(tables, (len(afters), channels, bins, bins)).astype(np.int32)


def scores(
    network: Network, layers: Sequence[Layer], images: Array, sets: Sequence[ChannelSet]
) -> Iterator[tuple[Array, Array]]:
    """For each image, the classes first predicted, and totals [1 + sets, 3, classes] as in the proto."""
    changes = [suppressing(layers, channels, Fills()) for channels in sets]
    branches = Branches(network, [*map(layers_of, changes)], [network.scores], Kind.CONSTANT)

    def by_pixel(output: Array, row: int) -> Array:
        """Probabilities, [classes, pixels]."""
        probabilities = network.probabilities(output, row)
        return probabilities.reshape(len(probabilities), -1)

    def run(row: int) -> tuple[Array, Array]:
        clean = branches.prefix(images[row])
        first = by_pixel(clean[network.scores], row).argmax(axis=0)
        classes = np.unique(first)
        totals = []
        for change in [[], *changes]:
            probabilities = by_pixel(branches.run(clean, change)[0], row)
            count = len(probabilities)
            now = probabilities.argmax(axis=0)
            mass = np.bincount(first, probabilities[first, np.arange(len(first))], count)
            kept = np.bincount(first, now == first, count)
            area = np.bincount(now, minlength=count)
            totals.append([mass[classes], kept[classes], area[classes]])
        return classes, np.array(totals, np.float64)

    return across_lanes(network.device, run, range(len(images)))


@dataclass(frozen=True)
class Spread:
    variance: Array
    mean: Array
    prediction: Array
    confidence: Array
    scores: Array


def perturb(
    network: Network, images: Array, factors: Mapping[Layer, Array], raw: bool
) -> Iterator[Spread]:
    branches = Branches(network, [tuple(factors)], [network.scores], Kind.GAIN)
    changes = [
        [
            Intervention.gain(layer, gains.astype(np.float32), layer.zero)
            for layer, gains in zip(factors, of_pass, strict=True)
        ]
        for of_pass in zip(*factors.values(), strict=True)
    ]

    def run(row: int) -> Spread:
        def read(output: Array) -> Array:
            if raw and not network.pixels:
                return output.reshape(-1, 1, 1).astype(np.float64)
            scores = (
                network.pixels.class_scores(output)
                if network.pixels and raw
                else network.probabilities(output, row)
            )
            return scores.astype(np.float64)

        clean = branches.prefix(images[row])
        first = read(clean[network.scores])
        # About the untouched output, so that a small variance is not lost to rounding.
        total = np.zeros_like(first)
        squares = np.zeros_like(first)
        for change in changes:
            shift = read(branches.run(clean, change)[0]) - first
            total += shift
            squares += shift**2
        mean = total / len(changes)
        variance = np.maximum(squares / len(changes) - mean**2, 0).sum(axis=0)
        return Spread(
            variance=variance.astype(np.float32),
            mean=(first + mean).mean(axis=(1, 2)),
            prediction=first.argmax(axis=0).astype(np.int32),
            confidence=first.max(axis=0).astype(np.float32),
            scores=network.class_scores(clean[network.scores], row)
            if network.head
            else np.empty(0),
        )

    return across_lanes(network.device, run, range(len(images)))
