"""The analyses that run the model again after the sweep, on a budget that the sweep's size sets."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.curves import least_curve_passes, with_curves
from weaklink.audit.confusion.evaluator import ChannelSets, Evaluator
from weaklink.audit.confusion.graph_schema import Graphs
from weaklink.audit.confusion.scoring import with_parts
from weaklink.audit.confusion.stability import with_stability
from weaklink.audit.confusion.weakest import WeakestSearch, level
from weaklink.audit.confusion.weakest_schema import Effect, Weakest
from weaklink.audit.judges import judge_for
from weaklink.audit.measurements import Measurements
from weaklink.audit.options import AuditOptions
from weaklink.audit.setup import Setup
from weaklink.data.split import balanced_order
from weaklink.layers import sweep_cost
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared

# Of the sweep's arithmetic. It is counted and not timed, so that a record can be reproduced.
BUDGET_SHARE = 0.08
# Multiply-adds that take a second or two.
LEAST_BUDGET = 1e11
# The most runs of the whole model that are worth making, and how the analyses divide them.
MOST_PASSES = 2e5
CURVE_SHARE = 0.3
SEARCH_SHARE = 0.5
EFFECT_SHARE = 0.2
# Of the time that a budget leaves for the analyses, for the steps of the weakest set.
STEPS_SHARE = 0.4
FEWEST_STEPS = 3
# How many channels have their effect measured alone, and on how many images.
EFFECTS_OF_THE_SET = 5
EFFECTS_OF_THE_WORST = 8
FEWEST_IMAGES = 16
MOST_MEAN_IMAGES = 256


def evaluator_for(
    model: Model,
    data: Prepared,
    outcomes: Array,
    seed: int,
    advance: Callable[[int], None] = lambda _: None,
    class_sizes: Array | None = None,
) -> Evaluator:
    """`outcomes` are the images' clean OUTCOMEs. Those that have no weight are left out."""
    if outcomes["weight"].any():
        outcomes = outcomes[outcomes["weight"] > 0]
    strata = data.strata[outcomes["row"]]
    order = balanced_order(strata, np.arange(len(strata)), seed)
    ordered = outcomes[order]
    judge = judge_for(data)

    def measure(sets: ChannelSets, images: Array) -> Array:
        return judge.credits(model, ordered[images], sets, advance)

    return Evaluator(ordered, strata[order], measure, class_sizes)


def analyse(
    setup: Setup,
    measured: Measurements,
    graphs: Graphs,
    options: AuditOptions,
    reporter: Reporter,
) -> tuple[Graphs, Weakest]:
    """The graphs with their curves and stability, and the weakest channels."""
    data = setup.data
    model = measured.model
    swept = measured.swept
    ranking = measured.ranking
    layers = model.layers
    seed = options.seed
    budget = max(BUDGET_SHARE * len(swept.images) * sweep_cost(layers), LEAST_BUDGET)
    passes = min(budget / max(model.info.cost, 1), MOST_PASSES)
    # Under a time budget, scoring each step of the weakest set shares what is left with the rest.
    affordable = measured.pace.passes_left()
    passes = min(passes, (1 - STEPS_SHARE) * affordable)
    most_steps = max(STEPS_SHARE * affordable / len(measured.scored), FEWEST_STEPS)

    with reporter.task("Finding the weakest channels", None) as advance:

        def on_scored_with(variant: Model) -> Evaluator:
            return evaluator_for(variant, data, measured.scored, seed, advance, setup.scored_sizes)

        on_ranked = evaluator_for(
            model, data, ranking.outcomes, seed, advance, setup.sweepable_sizes
        )
        on_scored = on_scored_with(model)
        search = WeakestSearch(on_ranked, ranking.order, layers, SEARCH_SHARE * passes)
        channels = search.run()
        channels = channels[: int(min(most_steps, len(channels)))]
        prefixes = [channels[:count] for count in range(1, len(channels) + 1)]
        accuracies = on_scored.accuracy(on_scored.right(prefixes))

        leading = channels[:EFFECTS_OF_THE_SET] + ranking.order[:EFFECTS_OF_THE_WORST]
        shown = list(dict.fromkeys(leading))
        images = on_scored.first(max(EFFECT_SHARE * passes / (2 * len(shown) + 3), FEWEST_IMAGES))
        at_means = (
            model
            if options.suppress == "mean"
            else _at_means(model, data, ranking.outcomes, len(images))
        )
        alone = [[channel] for channel in shown]
        zeroed = on_scored_with(replace(model, fills={})).losses(alone, images)
        flattened = on_scored_with(at_means).losses(alone, images)

        if measured.pace.passes_left() >= least_curve_passes(graphs):
            curve_passes = min(CURVE_SHARE * passes, measured.pace.passes_left())
            graphs = with_curves(graphs, layers, on_scored, curve_passes, seed)
        if measured.pace.passes_left() >= 2 * least_curve_passes(graphs):
            graphs = with_parts(graphs, layers, on_scored, CURVE_SHARE * passes, seed)
        graphs = with_stability(
            graphs, swept.flips, layers, len(swept.images), options.edge_weight, seed
        )

    collapse_level = level(on_scored.clean_accuracy(), on_scored.chance)
    collapsed = np.flatnonzero(accuracies <= collapse_level)
    return graphs, Weakest(
        channels=channels,
        accuracy=accuracies.tolist(),
        collapse_level=collapse_level,
        collapse=int(collapsed[0]) + 1 if len(collapsed) else None,
        search_images=len(search.images),
        effects=[
            Effect(
                channel=own.channel,
                drop=own.drop,
                images=own.images,
                zeroed=at_zero[0],
                mean=at_mean[0],
                zeroed_interval=at_zero[1],
                mean_interval=at_mean[1],
            )
            for own, at_zero, at_mean in zip(map(ranking.of, shown), zeroed, flattened, strict=True)
        ],
        effect_images=len(images),
        ranking=ranking.leaders,
        max_drop=ranking.leaders[0].drop,
    )


def _at_means(model: Model, data: Prepared, outcomes: Array, images: int) -> Model:
    rows = balanced_order(data.strata, outcomes["row"], seed=0)[: min(images, MOST_MEAN_IMAGES)]
    return model.filled(model.means(data.inputs.subset(rows.tolist())))
