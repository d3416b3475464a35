"""Accuracy with each graph off, against random channels from the same layers (the paper's Table 1)."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.audit.confusion.graph_schema import AgainstRandom, Graph, Graphs
from weaklink.audit.confusion.weakest import level
from weaklink.layers import Channel, Layer, random_like
from weaklink.schema import Interval
from weaklink.statistics import CONTROL_DRAWS, RandomStream, effective_size, wilson

# Of its lead over chance: the share below which a model is at the floor, and the share that random
# channels must leave it for a comparison to say anything.
FLOOR = 0.15
ROOM = 0.5
# The size with room is found on this many images.
PROBE_IMAGES = 6
FEWEST_IMAGES = 16


def random_controls(
    graphs: Graphs, layers: Sequence[Layer], seed: int
) -> dict[tuple[Channel, ...], list[list[Channel]]]:
    """For the channels of each distinct graph: its draws, with the same count in each layer."""
    generator = RandomStream.GRAPH_CONTROLS.generator(seed)
    return {
        own: [random_like(own, layers, generator) for _ in range(CONTROL_DRAWS)]
        for own in graphs.distinct()
    }


def score_graphs(graphs: Graphs, layers: Sequence[Layer], images: Evaluator, seed: int) -> Graphs:
    if not (controls := random_controls(graphs, layers, seed)):
        return graphs
    sets = [channels for own, draws in controls.items() for channels in (own, *draws)]
    results = dict(zip(controls, np.split(images.right(sets), len(controls)), strict=True))

    def scored(graph: Graph) -> Graph:
        own, draws = np.split(results[tuple(graph.channels)], [1])
        every = images.first(len(images))
        found = _compared(len(graph.channels), own, draws, images, every)
        random_accuracies = images.accuracy(draws)
        random_loss, over_images = images.loss(draws.mean(axis=0), every)
        figures = found.model_dump(exclude={"channels", "images"}) | {
            "random_accuracies": random_accuracies.tolist(),
            "loss_interval": images.loss(own[0], every)[1],
            "random_loss_interval": _widened(random_loss, over_images, random_accuracies),
        }
        return graph.model_copy(update=figures)

    named = graphs.by_name().items()
    return graphs.model_copy(
        update={name: scored(graph) for name, graph in named if graph.channels}
    )


def with_parts(
    graphs: Graphs, layers: Sequence[Layer], scored: Evaluator, passes: float, seed: int
) -> Graphs:
    """Where random channels leave as little as a graph does, the two are compared at a smaller size.

    `passes` is how many whole-model runs to spend.
    """
    floor = level(scored.clean_accuracy(), scored.chance, FLOOR)
    at_floor = {
        name: graph
        for name, graph in graphs.by_name().items()
        if len(graph.channels) > 1
        and max(graph.accuracy or 0, graph.random_accuracy or 0) <= floor < scored.clean_accuracy()
    }
    distinct = dict.fromkeys(tuple(graph.channels) for graph in at_floor.values())
    images = scored.first(max(passes / max(2 * CONTROL_DRAWS * len(distinct), 1), FEWEST_IMAGES))
    parts = {channels: _part(channels, layers, scored, images, seed) for channels in distinct}
    return graphs.model_copy(
        update={
            name: x.model_copy(update={"part": parts[tuple(x.channels)]})
            for name, x in at_floor.items()
        }
    )


def _part(
    channels: Sequence[Channel],
    layers: Sequence[Layer],
    scored: Evaluator,
    images: Array,
    seed: int,
) -> AgainstRandom:
    """Random parts of the graph against as many random channels, halved until those leave room."""
    generator = RandomStream.GRAPH_PARTS.generator(seed)
    orders = [generator.permutation(len(channels)) for _ in range(CONTROL_DRAWS)]
    partners = [random_like(channels, layers, generator) for _ in orders]

    def parts(sources: Sequence[Sequence[Channel]], size: int) -> list[list[Channel]]:
        return [
            [source[i] for i in order[:size]] for source, order in zip(sources, orders, strict=True)
        ]

    probe = np.flatnonzero(scored.outcomes["credit"])[:PROBE_IMAGES]
    room = level(scored.clean_accuracy(probe), scored.chance, ROOM)
    size = len(channels) // 2
    while (
        size > 1
        and scored.accuracy(scored.right(parts(partners, size), probe), probe).mean() < room
    ):
        size //= 2
    right = scored.right([*parts([channels] * CONTROL_DRAWS, size), *parts(partners, size)], images)
    return _compared(size, right[:CONTROL_DRAWS], right[CONTROL_DRAWS:], scored, images)


def _compared(
    size: int, own: Array, draws: Array, scored: Evaluator, images: Array
) -> AgainstRandom:
    """From credits, [sets, images]."""
    weights = scored.weights(images)
    own_accuracies = scored.accuracy(own, images)
    random_accuracies = scored.accuracy(draws, images)
    is_clear = _is_above_zero((draws.mean(axis=0) - own.mean(axis=0)) * weights)
    if len(own) == 1:
        is_clear &= bool(own_accuracies[0] < random_accuracies.min())
    else:
        is_clear &= _is_above_zero(random_accuracies - own_accuracies)
    return AgainstRandom(
        channels=size,
        images=len(images),
        accuracy=float(own_accuracies.mean()),
        interval=_interval(own_accuracies, effective_size(weights)),
        random_accuracy=float(random_accuracies.mean()),
        random_interval=_interval(random_accuracies, effective_size(weights)),
        beats_random=is_clear,
    )


def _is_above_zero(gaps: Array) -> bool:
    """A one-sided t-test, at 5%."""
    count = len(gaps)
    return count > 1 and bool(
        gaps.mean() > special.stdtrit(count - 1, 0.95) * gaps.std(ddof=1) / np.sqrt(count)
    )


def _interval(draws: Array, images: float) -> Interval:
    """For their mean. Both the images and the draws are samples."""
    mean = float(draws.mean())
    if len(draws) == 1:
        return wilson(mean, images)
    low, high = _widened(mean, wilson(mean, images), draws)
    return max(low, 0.0), high


def _widened(mean: float, over_images: Interval, draws: Array) -> Interval:
    """An interval for the sample of images, with the spread of the draws added to it."""
    spread = special.stdtrit(len(draws) - 1, 0.975) * draws.std(ddof=1) / np.sqrt(len(draws))
    below, above = (np.hypot(bound - mean, spread) for bound in over_images)
    return float(max(mean - below, -1)), float(min(mean + above, 1))
