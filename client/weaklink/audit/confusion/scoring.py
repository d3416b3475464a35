"""Compare accuracy with each graph off and with random channels off (the paper's Table 1)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.audit.confusion.accuracy_meter import AccuracyMeter
from weaklink.audit.confusion.graph_schema import AgainstRandom, Graph, Graphs
from weaklink.audit.confusion.weakest import level
from weaklink.layers import Channel, Layer, random_like
from weaklink.schema import Interval
from weaklink.statistics import CONTROL_DRAWS, RandomStream, effective_size, wilson
from weaklink.tasks.task import ChannelSets

# A model that keeps less than this share of its lead over chance is at the floor.
FLOOR = 0.15
# Random channels must leave it this share of that lead, or a comparison with them says nothing.
ROOM = 0.5
# The number of channels that leaves room is found on this many images.
PROBE_IMAGES = 6
FEWEST_IMAGES = 16

# The random draws of each graph, by its channels.
Controls = dict[tuple[Channel, ...], list[list[Channel]]]


def random_controls(graphs: Graphs, layers: Sequence[Layer], seed: int) -> Controls:
    """Draw random sets for the channels of each distinct graph, with as many from each layer."""
    generator = RandomStream.GRAPH_CONTROLS.generator(seed)
    return {
        channels: [random_like(channels, layers, generator) for _ in range(CONTROL_DRAWS)]
        for channels in graphs.distinct()
    }


def score_graphs(
    graphs: Graphs,
    layers: Sequence[Layer],
    scored: AccuracyMeter,
    seed: int,
    passes: float = math.inf,
) -> Graphs:
    """Give each graph the accuracy that is left with it off, and with its random controls off.

    Every draw runs on as many images as `passes` runs of the model allow. The others get one each.
    """
    if not (controls := random_controls(graphs, layers, seed)):
        return graphs
    affordable = max(passes / (CONTROL_DRAWS * len(controls)), FEWEST_IMAGES)
    shared = int(min(affordable, len(scored)))
    credits = dict(zip(controls, _credits(controls, scored, shared), strict=True))

    def figures(graph: Graph) -> dict[str, Any]:
        graph_credits, random_credits = np.split(credits[tuple(graph.channels)], [1])
        comparison = _compared(len(graph.channels), graph_credits, random_credits, scored)
        random_accuracies = scored.accuracy(random_credits).clip(0, 1)
        random_loss, over_images = scored.loss(random_credits.mean(axis=0))
        return comparison.model_dump(exclude={"channels", "images"}) | {
            "random_accuracies": random_accuracies.tolist(),
            "random_images": shared if shared < len(scored) else None,
            "loss_interval": scored.loss(graph_credits[0])[1],
            "random_loss_interval": _widened(random_loss, over_images, random_accuracies),
        }

    return graphs.updated(figures)


def _credits(controls: Controls, scored: AccuracyMeter, shared: int) -> Array:
    """Measure each graph, and then each of its draws: [graphs, 1 + draws, images].

    Past the first `shared` images, each image runs one draw. The others' credits are estimated from
    that one's, so that each draw keeps the lead over the rest that it has on the shared images.
    """

    def measure(meter: AccuracyMeter, draws: slice) -> Array:
        sets = [off for channels, own in controls.items() for off in (channels, *own[draws])]
        return meter.credits(sets).reshape(len(controls), -1, len(meter))

    first = scored.on_first(shared)
    parts = [measure(first, slice(None))]
    accuracies = first.accuracy(parts[0][:, 1:])
    leads = (accuracies - accuracies.mean(axis=1, keepdims=True)).round(12)
    for draw, places in enumerate(np.array_split(np.arange(shared, len(scored)), CONTROL_DRAWS)):
        if len(places):
            of_graph, of_draw = np.split(
                measure(scored.on(places), slice(draw, draw + 1)), 2, axis=1
            )
            parts.append(np.concatenate([of_graph, of_draw + leads[..., None]], axis=1))
    return np.concatenate(parts, axis=2)


def with_parts(
    graphs: Graphs, layers: Sequence[Layer], scored: AccuracyMeter, passes: float, seed: int
) -> Graphs:
    """Compare a graph with random channels at a smaller size, if both leave the model at the floor.

    This takes about `passes` runs of the whole model.
    """
    floor = level(scored.clean_accuracy, scored.chance, FLOOR)
    at_floor = {
        tuple(graph.channels)
        for graph in graphs.by_name().values()
        if len(graph.channels) > 1
        and max(graph.accuracy or 0, graph.random_accuracy or 0) <= floor < scored.clean_accuracy
    }
    images = max(passes / max(2 * CONTROL_DRAWS * len(at_floor), 1), FEWEST_IMAGES)
    parts = {channels: _part(channels, layers, scored, images, seed) for channels in at_floor}
    return graphs.updated(lambda graph: {"part": parts.get(tuple(graph.channels))})


def _part(
    channels: Sequence[Channel],
    layers: Sequence[Layer],
    scored: AccuracyMeter,
    images: float,
    seed: int,
) -> AgainstRandom:
    """Compare random parts of a graph with as many random channels, halved until those leave room."""
    generator = RandomStream.GRAPH_PARTS.generator(seed)
    orders = [generator.permutation(len(channels)) for _ in range(CONTROL_DRAWS)]
    partners = [random_like(channels, layers, generator) for _ in orders]

    def parts(sources: ChannelSets, size: int) -> list[list[Channel]]:
        pairs = zip(sources, orders, strict=True)
        return [[source[place] for place in order[:size]] for source, order in pairs]

    probe = scored.on(np.flatnonzero(scored.outcomes["credit"])[:PROBE_IMAGES])
    room = level(probe.clean_accuracy, scored.chance, ROOM)
    size = len(channels) // 2
    while size > 1 and probe.accuracies(parts(partners, size)).mean() < room:
        size //= 2
    sample = scored.on_first(images)
    credits = sample.credits(parts([channels] * CONTROL_DRAWS, size) + parts(partners, size))
    return _compared(size, credits[:CONTROL_DRAWS], credits[CONTROL_DRAWS:], sample)


def _compared(
    size: int, graph_credits: Array, random_credits: Array, meter: AccuracyMeter
) -> AgainstRandom:
    """Compare a graph's channels with random ones, by the credits [sets, images] that they leave."""
    graph_accuracies = meter.accuracy(graph_credits)
    random_accuracies = meter.accuracy(random_credits)
    gaps = random_credits.mean(axis=0) - graph_credits.mean(axis=0)
    if len(graph_credits) == 1:
        beats_the_draws = bool(graph_accuracies[0] < random_accuracies.min())
    else:
        beats_the_draws = _is_above_zero(random_accuracies - graph_accuracies)
    return AgainstRandom(
        channels=size,
        images=len(meter),
        accuracy=float(graph_accuracies.mean()),
        interval=_mean_interval(graph_accuracies, effective_size(meter.weights)),
        random_accuracy=float(random_accuracies.mean()),
        random_interval=_mean_interval(random_accuracies, effective_size(meter.weights)),
        beats_random=beats_the_draws and _is_above_zero(gaps * meter.weights),
    )


def _is_above_zero(gaps: Array) -> bool:
    """Test whether the mean gap is positive, by a one-sided t-test at 5%."""
    return len(gaps) > 1 and bool(gaps.mean() > _t_margin(gaps, 0.95))


def _t_margin(values: Array, quantile: float) -> float:
    """The standard error of the values' mean, times a quantile of Student's t."""
    count = len(values)
    return float(special.stdtrit(count - 1, quantile) * values.std(ddof=1) / np.sqrt(count))


def _mean_interval(accuracies: Array, images: float) -> Interval:
    """The 95% interval of the draws' mean accuracy. Both the images and the draws are samples."""
    mean = float(accuracies.mean())
    if len(accuracies) == 1:
        return wilson(mean, images)
    low, high = _widened(mean, wilson(mean, images), accuracies)
    return max(low, 0.0), high


def _widened(mean: float, over_images: Interval, draws: Array) -> Interval:
    """Add the spread of the draws to an interval that allows only for the sample of images."""
    below, above = (np.hypot(bound - mean, _t_margin(draws, 0.975)) for bound in over_images)
    return float(max(mean - below, -1)), float(min(mean + above, 1))
