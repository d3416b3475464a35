"""What changing some channels does to later layers and to the output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.responses import at_points
from weaklink_service.analyses.suppress import ChannelSet, keep_tables
from weaklink_service.engine.branches import Branches, Change
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.graph.layers import Layer


def _changes(layers: Sequence[Layer], sets: Sequence[ChannelSet]) -> list[Change]:
    tables = keep_tables(layers, sets)
    return [
        {x: table[row] for x, table in tables.items() if not table[row].all()}
        for row in range(len(sets))
    ]


def joint_histograms(
    network: Network,
    layers: Sequence[Layer],
    images: Array,
    sets: Sequence[ChannelSet],
    points: Mapping[Layer, Array],
    edges: Mapping[Layer, Array],
) -> dict[Layer, Array]:
    """Per watched layer: [sets, channels, bin when untouched, bin with the set off]."""
    changes = _changes(layers, sets)
    branches = Branches(network, [tuple(x) for x in changes], [layer.tensor for layer in points])

    def binned(row: int) -> list[list[Array]]:
        """Per change, the untouched model first, and per layer: [points, channels]."""
        clean = branches.prefix(images[row])
        return [
            [
                (at_points(layer.planes(x), points[layer][row])[..., None] > edges[layer]).sum(
                    axis=2, dtype=np.uint8
                )
                for layer, x in zip(points, branches.run(clean, change), strict=True)
            ]
            for change in [{}, *changes]
        ]

    rows = list(across_lanes(network.device, binned, range(len(images))))
    counts = {}
    for index, layer in enumerate(points):
        bins = edges[layer].shape[1] + 1
        before, *afters = (
            np.concatenate([row[i][index] for row in rows]) for i in range(len(changes) + 1)
        )
        cells = (np.arange(layer.channels) * bins + before) * bins
        tables = [
            np.bincount((cells + x).reshape(-1), minlength=layer.channels * bins**2) for x in afters
        ]
        counts[layer] = np.reshape(tables, (len(changes), layer.channels, bins, bins)).astype(
            np.int32
        )
    return counts


def scores(
    network: Network, layers: Sequence[Layer], images: Array, sets: Sequence[ChannelSet]
) -> Iterator[tuple[Array, Array]]:
    """For each image, the classes first predicted, and totals [1 + sets, 3, classes] as in the proto."""
    changes = _changes(layers, sets)
    branches = Branches(network, [tuple(x) for x in changes], network.outputs[:1])

    def run(row: int) -> tuple[Array, Array]:
        clean = branches.prefix(images[row])
        totals = []
        first = network.probabilities(clean[network.outputs[0]], row).argmax(axis=0).reshape(-1)
        classes = np.unique(first)
        for change in [{}, *changes]:
            p = network.probabilities(branches.run(clean, change)[0], row)
            p, now = p.reshape(len(p), -1), p.argmax(axis=0).reshape(-1)
            sums = ((first, p[first, np.arange(len(first))]), (first, now == first), (now, None))
            totals.append([np.bincount(by, weights, len(p))[classes] for by, weights in sums])
        return classes, np.array(totals, np.float64)

    return across_lanes(network.device, run, range(len(images)))


@dataclass(frozen=True)
class Spread:
    variance: Array
    mean: Array
    prediction: Array
    confidence: Array


def perturb(
    network: Network, images: Array, factors: Mapping[Layer, Array], raw: bool
) -> Iterator[Spread]:
    branches = Branches(network, [tuple(factors)], network.outputs[:1])
    changes = [
        dict(zip(factors, rows, strict=True)) for rows in zip(*factors.values(), strict=True)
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
        first = read(clean[network.outputs[0]])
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
            variance.astype(np.float32), (first + mean).mean(axis=(1, 2)),
            first.argmax(axis=0).astype(np.int32), first.max(axis=0).astype(np.float32),
        )  # fmt: skip

    return across_lanes(network.device, run, range(len(images)))
