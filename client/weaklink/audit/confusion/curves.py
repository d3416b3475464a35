"""Measure accuracy as 0 to 100% of each graph is removed, against random (the paper's Figure 3).

A curve takes too many runs to make on every scored image. So its shape is measured on a sample of
them, and its ends are the figures that all of them gave.
"""

from collections.abc import Sequence

import numpy as np

from weaklink.audit.confusion.accuracy_meter import AccuracyMeter
from weaklink.audit.confusion.graph_schema import Curve, Graph, Graphs
from weaklink.audit.confusion.scoring import random_controls
from weaklink.layers import Channel, Layer
from weaklink.statistics import CONTROL_DRAWS, RandomStream

FRACTIONS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
# A draw runs each fraction but the first, of one graph and of its random partner.
SETS_PER_DRAW = 2 * (len(FRACTIONS) - 1)
FEWEST_IMAGES = 8
MOST_IMAGES = 500
FEWEST_DRAWS = 2


def least_curve_passes(graphs: Graphs) -> int:
    return SETS_PER_DRAW * len(graphs.distinct()) * FEWEST_DRAWS * FEWEST_IMAGES


def with_curves(
    graphs: Graphs, layers: Sequence[Layer], scored: AccuracyMeter, passes: float, seed: int
) -> Graphs:
    """Give each scored graph its curve, in about `passes` runs of the whole model."""
    generator = RandomStream.CURVES.generator(seed)
    if not (controls := random_controls(graphs, layers, seed)):
        return graphs
    per_draw = SETS_PER_DRAW * len(controls)
    sample = scored.on_first(np.clip(passes / per_draw / FEWEST_DRAWS, FEWEST_IMAGES, MOST_IMAGES))
    draws = int(np.clip(passes / per_draw / len(sample), FEWEST_DRAWS, CONTROL_DRAWS))
    sets: list[list[Channel]] = []
    for channels, partners in controls.items():
        # A partner has the same layer at each place, so every prefix matches too.
        for partner in partners[:draws]:
            order = generator.permutation(len(channels))
            for source in (channels, partner):
                shuffled = [source[place] for place in order]
                sets += [shuffled[: round(fraction * len(order))] for fraction in FRACTIONS]
    accuracies = sample.accuracies(sets).reshape(len(controls), draws, 2, len(FRACTIONS))
    means = dict(zip(controls, accuracies.mean(axis=1).tolist(), strict=True))

    def curve_of(graph: Graph) -> Curve | None:
        accuracy, random = means[tuple(graph.channels)]
        curve = Curve(
            fractions=list(FRACTIONS), accuracy=accuracy, random_accuracy=random, images=len(sample)
        )
        return anchored_curve(graph.model_copy(update={"curve": curve}), scored.clean_accuracy)

    return graphs.updated(lambda graph: {"curve": curve_of(graph)})


def anchored_curve(graph: Graph, clean: float) -> Curve | None:
    """Move the ends of a graph's curve to the graph's own figures. A second time changes nothing.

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
