"""Accuracy as 0 to 100% of each graph is removed, against random (the paper's Figure 3).

A curve takes too many runs to make on every scored image. So its shape is measured on a sample of
them, and its ends are the figures that all of them gave.
"""

from collections.abc import Sequence

import numpy as np

from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.audit.confusion.graph_schema import Curve, Graph, Graphs
from weaklink.audit.confusion.scoring import random_controls
from weaklink.layers import Channel, Layer
from weaklink.statistics import CONTROL_DRAWS, RandomStream

FRACTIONS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
# For one graph: each fraction but the first, of the graph and of its random partner.
SETS_PER_DRAW = 2 * (len(FRACTIONS) - 1)
FEWEST_IMAGES = 8
MOST_IMAGES = 500
FEWEST_DRAWS = 2


def least_curve_passes(graphs: Graphs) -> int:
    return SETS_PER_DRAW * len(graphs.distinct()) * FEWEST_DRAWS * FEWEST_IMAGES


def with_curves(
    graphs: Graphs, layers: Sequence[Layer], scored: Evaluator, passes: float, seed: int
) -> Graphs:
    """For graphs that are scored. `passes` is how many whole-model runs to spend."""
    generator = RandomStream.CURVES.generator(seed)
    if not (controls := random_controls(graphs, layers, seed)):
        return graphs
    per_draw = SETS_PER_DRAW * len(controls)
    images = scored.first(np.clip(passes / per_draw / FEWEST_DRAWS, FEWEST_IMAGES, MOST_IMAGES))
    draws = int(np.clip(passes / per_draw / len(images), FEWEST_DRAWS, CONTROL_DRAWS))
    sets: list[list[Channel]] = []
    for channels, partners in controls.items():
        # A partner has the same layer at each place, so every prefix matches too.
        for partner in partners[:draws]:
            order = generator.permutation(len(channels))
            for source in (channels, partner):
                sets += [[source[i] for i in order[: round(x * len(order))]] for x in FRACTIONS]
    each = scored.accuracy(scored.right(sets, images), images)
    accuracy = each.reshape(len(controls), draws, 2, len(FRACTIONS)).mean(axis=1)
    curves = {
        channels: Curve(
            fractions=list(FRACTIONS), accuracy=own, random_accuracy=random, images=len(images)
        )
        for channels, (own, random) in zip(controls, accuracy.tolist(), strict=True)
    }

    def with_curve(graph: Graph) -> Graph:
        sampled = graph.model_copy(update={"curve": curves.get(tuple(graph.channels))})
        return graph.model_copy(update={"curve": anchored_curve(sampled, scored.clean_accuracy())})

    return Graphs(**{name: with_curve(graph) for name, graph in graphs.by_name().items()})


def anchored_curve(graph: Graph, clean: float) -> Curve | None:
    """The graph's curve, with its ends at the graph's own figures. Doing this twice changes nothing.

    The sample's error is known at both ends. Each point between is corrected by its share of the two.
    """
    curve = graph.curve
    if curve is None or graph.accuracy is None or graph.random_accuracy is None:
        return None

    def anchored(values: list[float], last: float) -> list[float]:
        errors = np.interp(curve.fractions, (0, 1), (values[0] - clean, values[-1] - last))
        return [clean, *np.clip(values - errors, 0, 1)[1:-1].tolist(), last]

    return curve.model_copy(
        update={
            "accuracy": anchored(curve.accuracy, graph.accuracy),
            "random_accuracy": anchored(curve.random_accuracy, graph.random_accuracy),
        }
    )
