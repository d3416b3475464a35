"""Accuracy as 0 to 100% of each graph is removed, against random (the paper's Figure 3)."""

from collections.abc import Sequence

import numpy as np

from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.audit.schema import Curve, Graphs
from weaklink.layers import Channel, Layer, random_like
from weaklink.statistics import RandomStream

FRACTIONS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
# For one graph: each fraction but the first, of the graph and of its random partner.
SETS_PER_DRAW = 2 * (len(FRACTIONS) - 1)
FEWEST_IMAGES = 8
MOST_IMAGES = 500
FEWEST_DRAWS = 2
MOST_DRAWS = 5


def least_curve_passes(graphs: Graphs) -> int:
    return SETS_PER_DRAW * len(graphs.distinct()) * FEWEST_DRAWS * FEWEST_IMAGES


def with_curves(
    graphs: Graphs, layers: Sequence[Layer], scored: Evaluator, passes: float, seed: int
) -> Graphs:
    """`passes` is how many whole-model runs to spend."""
    generator = RandomStream.CURVES.generator(seed)
    if not (distinct := graphs.distinct()):
        return graphs
    per_draw = SETS_PER_DRAW * len(distinct)
    images = scored.first(np.clip(passes / per_draw / FEWEST_DRAWS, FEWEST_IMAGES, MOST_IMAGES))
    draws = int(np.clip(passes / per_draw / len(images), FEWEST_DRAWS, MOST_DRAWS))
    sets: list[list[Channel]] = []
    for channels in distinct:
        for _ in range(draws):
            # Its random partner has the same layer at each place, so every prefix matches too.
            partners = random_like(channels, layers, generator)
            order = generator.permutation(len(channels))
            for source in (channels, partners):
                sets += [[source[i] for i in order[: round(x * len(order))]] for x in FRACTIONS]
    each = scored.accuracy(scored.right(sets, images), images)
    accuracy = each.reshape(len(distinct), draws, 2, len(FRACTIONS)).mean(axis=1)
    curves = {
        channels: Curve(
            fractions=list(FRACTIONS), accuracy=own, random_accuracy=random, images=len(images)
        )
        for channels, (own, random) in zip(distinct, accuracy.tolist(), strict=True)
    }
    return Graphs(
        **{
            name: graph.model_copy(update={"curve": curves.get(tuple(graph.channels))})
            for name, graph in graphs.by_name().items()
        }
    )
