"""The analyses that run the model again after the sweep, on a budget that the sweep's size sets."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weaklink.audit.options import Request
from weaklink.audit.setup import Setup
from weaklink.audit.sweep import Sweep
from weaklink.confusion import tables, weakest
from weaklink.confusion.curves import with_curves
from weaklink.confusion.passes import Passes, Sets
from weaklink.confusion.stability import with_stability
from weaklink.confusion.weights import sample_weights
from weaklink.data.prepare import Prepared
from weaklink.data.split import balanced_order
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.schema import Channel, Effect, Graphs, Weakest
from weaklink_proto.tensors import Array

# Of the sweep's arithmetic. It is counted and not timed, so that a record can be reproduced.
BUDGET_SHARE = 0.13
# Multiply-adds that take a second or two, and the most passes worth making.
LEAST_BUDGET = 1e11
MOST_PASSES = 2e5
CURVE_SHARE = 0.3
SEARCH_SHARE = 0.5
EFFECT_SHARE = 0.2
EFFECTS_OF_THE_SET = 8
EFFECTS_OF_THE_WORST = 5
FEWEST_IMAGES = 16
MOST_MEAN_IMAGES = 256


def passes_over(
    model: Model,
    data: Prepared,
    outcomes: Array,
    seed: int,
    advance: Callable[[int], None] = lambda _: None,
    class_sizes: Array | None = None,
) -> Passes:
    """`outcomes` has each image's row and clean prediction."""
    labels = data.labels[outcomes["row"]]
    order = balanced_order(labels, np.arange(len(labels)), seed)
    rows = outcomes["row"][order]
    inputs = data.inputs

    def classify(sets: Sets, images: Array) -> Array:
        return model.classify(inputs.subset(rows[images].tolist()), sets, advance)

    return Passes(labels[order], outcomes["prediction"][order], classify, class_sizes)


def analyse(
    model: Model,
    setup: Setup,
    swept: Sweep,
    scored: Array,
    graphs: Graphs,
    request: Request,
    reporter: Reporter,
) -> tuple[Graphs, Weakest]:
    data = setup.data
    layers = model.layers
    count = len(swept.images)
    seed = request.seed
    budget = max(BUDGET_SHARE * count * sum(x.channels * x.cost for x in layers), LEAST_BUDGET)
    passes = min(budget / max(model.description.cost, 1), MOST_PASSES)
    weights = sample_weights(data.labels[swept.images["row"]], setup.sweepable_sizes)
    drops = tables.drops(tables.channel_table(swept.flips, layers, weights))
    with reporter.task("Finding the weakest channels", None) as advance:
        on_swept = passes_over(model, data, swept.images, seed, advance, setup.sweepable_sizes)
        on_scored = passes_over(model, data, scored, seed, advance, setup.scored_sizes)
        search = weakest.Search(on_swept, list(drops), layers, model.classes, SEARCH_SHARE * passes)
        channels = search.run()
        accuracies = on_scored.accuracy(
            on_scored.right([channels[: n + 1] for n in range(len(channels))])
        )
        shown = list(
            dict.fromkeys(channels[:EFFECTS_OF_THE_SET] + list(drops)[:EFFECTS_OF_THE_WORST])
        )
        images = on_scored.first(max(EFFECT_SHARE * passes / (2 * len(shown) + 3), FEWEST_IMAGES))
        zeroed, mean = (
            _losses(
                passes_over(variant, data, scored, seed, advance, setup.scored_sizes), shown, images
            )
            for variant in _zero_and_mean(model, data, swept, len(images), request)
        )
        graphs = with_curves(graphs, layers, on_scored, CURVE_SHARE * passes, seed)
        graphs = with_stability(graphs, swept.flips, layers, count, request.edge_weight, seed)
    level = weakest.level(float(on_scored.accuracy(on_scored.right([[]])[0])), model.classes)
    return graphs, Weakest(
        channels=channels,
        accuracy=accuracies.tolist(),
        collapse_level=level,
        collapse=next((n + 1 for n, accuracy in enumerate(accuracies) if accuracy <= level), None),
        search_images=len(search.images),
        effects=[
            Effect(channel=x, drop=drops[x], zeroed=zeroed[i], mean=mean[i])
            for i, x in enumerate(shown)
        ],
        effect_images=len(images),
        max_drop=max(drops.values()),
    )


def _zero_and_mean(
    model: Model, data: Prepared, swept: Sweep, count: int, request: Request
) -> tuple[Model, Model]:
    zeroing = replace(model, fills={})
    if request.suppress == "mean":
        return zeroing, model
    rows = balanced_order(data.labels, swept.images["row"], 0)[: min(count, MOST_MEAN_IMAGES)]
    return zeroing, model.filled(model.means(data.inputs.subset(rows.tolist())))


def _losses(scored: Passes, channels: list[Channel], images: Array) -> list[float]:
    right = scored.right([[], *([channel] for channel in channels)], images)
    clean, *each = scored.accuracy(right, images)
    return [float(clean - accuracy) for accuracy in each]
