"""Accuracy with each graph off, against random channels from the same layers (the paper's Table 1)."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.audit.schema import Graph, Graphs
from weaklink.layers import Layer, random_like
from weaklink.statistics import CONTROL_DRAWS, RandomStream, effective_size, wilson


def score_graphs(graphs: Graphs, layers: Sequence[Layer], images: Evaluator, seed: int) -> Graphs:
    generator = RandomStream.GRAPH_CONTROLS.generator(seed)
    scored = {name: graph for name, graph in graphs.by_name().items() if graph.channels}
    distinct = graphs.distinct()
    sets = [
        channels
        for own in distinct
        for channels in [own, *(random_like(own, layers, generator) for _ in range(CONTROL_DRAWS))]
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


def _scored(graph: Graph, right: Array, images: Evaluator) -> Graph:
    own = right[0]
    draws = images.accuracy(right[1:])
    count = effective_size(images.weights())
    accuracy = float(images.accuracy(own))
    random = float(draws.mean())
    # Both the images and the draws are samples.
    spread = special.stdtrit(CONTROL_DRAWS - 1, 0.975) * draws.std(ddof=1) / np.sqrt(CONTROL_DRAWS)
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
