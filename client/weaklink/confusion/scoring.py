"""Accuracy with each graph off, against random channels from the same layers (the paper's Table 1)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.confusion.passes import Passes
from weaklink.confusion.weights import effective_size
from weaklink.record.schema import Channel, Graph, Graphs, Interval, Layer
from weaklink_proto.tensors import Array

DRAWS = 5
Z = 1.959964


def wilson(share: float, count: float) -> Interval:
    """The 95% score interval. It takes a mean of shares too, which SciPy's does not."""
    centre = share + Z**2 / (2 * count)
    half = Z * np.sqrt(share * (1 - share) / count + (Z / count) ** 2 / 4)
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / count), 0, 1)
    return min(float(low), share), max(float(high), share)


def random_like(
    channels: Sequence[Channel], layers: Sequence[Layer], generator: np.random.Generator
) -> list[Channel]:
    counts = Counter(tensor for tensor, _ in channels)
    return [
        (layer.tensor, int(index))
        for layer in layers
        for index in generator.choice(layer.channels, counts[layer.tensor], replace=False)
    ]


def score_graphs(graphs: Graphs, layers: Sequence[Layer], images: Passes, seed: int) -> Graphs:
    generator = np.random.default_rng([seed, 2])
    scored = {name: graph for name, graph in graphs.by_name().items() if graph.channels}
    # The total graph is often one of the other two.
    distinct = list(dict.fromkeys(tuple(graph.channels) for graph in scored.values()))
    sets = [
        channels
        for own in distinct
        for channels in [own, *(random_like(own, layers, generator) for _ in range(DRAWS))]
    ]
    if not sets:
        return graphs
    results = dict(zip(distinct, np.split(images.right(sets), len(distinct)), strict=True))
    return graphs.model_copy(
        update={
            name: _scored(graph, results[tuple(graph.channels)], images)
            for name, graph in scored.items()
        }
    )


def _scored(graph: Graph, right: Array, images: Passes) -> Graph:
    own = right[0]
    draws = images.accuracy(right[1:])
    count = effective_size(images.weights())
    accuracy = float(images.accuracy(own))
    random = float(draws.mean())
    # Both the images and the draws are samples.
    spread = special.stdtrit(DRAWS - 1, 0.975) * draws.std(ddof=1) / np.sqrt(DRAWS)
    below, above = (np.hypot(bound - random, spread) for bound in wilson(random, count))
    gaps = (right[1:].mean(axis=0) - own) * images.weights()
    clear = len(gaps) > 1 and gaps.mean() > (
        special.stdtrit(len(gaps) - 1, 0.95) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    )
    return graph.model_copy(
        update={
            "accuracy": accuracy,
            "interval": wilson(accuracy, count),
            "random_accuracy": random,
            "random_interval": (float(max(random - below, 0)), float(min(random + above, 1))),
            "random_accuracies": draws.tolist(),
            "beats_random": bool(clear and accuracy < draws.min()),
        }
    )
