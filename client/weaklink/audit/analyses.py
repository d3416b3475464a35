"""Run the analyses that need the model again after the sweep, on a budget that the sweep's size sets.

Work is counted in *passes*: one pass runs the whole model on one image.
"""

from dataclasses import replace

import numpy as np

from weaklink.audit.confusion.accuracy_meter import AccuracyMeter, meter_for
from weaklink.audit.confusion.curves import least_curve_passes, with_curves
from weaklink.audit.confusion.graph_schema import Graphs
from weaklink.audit.confusion.scoring import with_parts
from weaklink.audit.confusion.stability import with_stability
from weaklink.audit.confusion.weakest import WeakestSearch, level
from weaklink.audit.confusion.weakest_schema import Effect, RankedChannel, Weakest
from weaklink.audit.measurements import Measurements
from weaklink.audit.options import AuditOptions
from weaklink.audit.setup import Setup
from weaklink.data.split import balanced_order
from weaklink.layers import sweep_cost
from weaklink.model import Model
from weaklink.progress import Reporter

# The analyses may take this share of the sweep's arithmetic. It is counted and not timed, so that
# a record can be reproduced.
BUDGET_SHARE = 0.08
# They always get this many multiply-adds, which take a second or two.
LEAST_BUDGET = 1e11
# The graphs' random controls have a budget of their own, of the same share, and at least this.
LEAST_CONTROL_BUDGET = 3e10
# More passes than this are not worth making. The three shares divide them among the analyses.
MOST_PASSES = 2e5
CURVE_SHARE = 0.3
SEARCH_SHARE = 0.5
EFFECT_SHARE = 0.2
# Under a time budget, this share of the time left goes to scoring each prefix of the weakest set.
STEPS_SHARE = 0.4
FEWEST_STEPS = 3
# So many channels have their effect measured alone, on at least so many images.
EFFECTS_OF_THE_SET = 5
EFFECTS_OF_THE_WORST = 8
FEWEST_IMAGES = 16
MOST_MEAN_IMAGES = 256


def _passes(measured: Measurements, least_budget: float) -> float:
    """Count the passes that a share of the sweep's arithmetic pays for."""
    model = measured.model
    budget = BUDGET_SHARE * len(measured.swept.images) * sweep_cost(model.layers)
    if screen := measured.swept.effort.screen:
        budget *= screen.share_of_cost
    return max(budget, least_budget) / max(model.info.cost, 1)


def control_passes(measured: Measurements) -> float:
    return _passes(measured, LEAST_CONTROL_BUDGET)


def analyse(
    setup: Setup,
    measured: Measurements,
    graphs: Graphs,
    options: AuditOptions,
    reporter: Reporter,
) -> tuple[Graphs, Weakest]:
    """Find the weakest channels, and give the graphs their curves, parts and stability."""
    data = setup.data
    model = measured.model
    swept = measured.swept
    ranking = measured.ranking
    layers = model.layers
    seed = options.seed
    affordable = measured.pace.passes_left()
    passes = min(_passes(measured, LEAST_BUDGET), MOST_PASSES, (1 - STEPS_SHARE) * affordable)
    most_steps = max(STEPS_SHARE * affordable / len(measured.scored), FEWEST_STEPS)

    with reporter.task("Finding the weakest channels", None) as advance:

        def scored_with(variant: Model) -> AccuracyMeter:
            return meter_for(variant, data, measured.scored, seed, advance, setup.scored_sizes)

        scored = scored_with(model)
        ranked = meter_for(model, data, ranking.outcomes, seed, advance, setup.sweepable_sizes)
        search = WeakestSearch(ranked, ranking.order, layers, SEARCH_SHARE * passes)
        channels = search.run()
        channels = channels[: int(min(most_steps, len(channels)))]
        accuracies = scored.accuracies([channels[: count + 1] for count in range(len(channels))])

        leading = channels[:EFFECTS_OF_THE_SET] + ranking.order[:EFFECTS_OF_THE_WORST]
        shown = [ranking.of(channel) for channel in dict.fromkeys(leading)]
        images = max(EFFECT_SHARE * passes / (2 * len(shown) + 3), FEWEST_IMAGES)
        at_zero = scored_with(replace(model, fills={})).on_first(images)
        filled = model
        if options.suppress != "mean":
            rows = balanced_order(data.strata, ranking.outcomes["row"], seed=0)
            inputs = data.inputs.subset(rows[: min(len(at_zero), MOST_MEAN_IMAGES)].tolist())
            filled = model.filled(model.means(inputs))
        effects = _effects(shown, at_zero, scored_with(filled).on_first(images))

        if measured.pace.passes_left() >= least_curve_passes(graphs):
            curve_passes = min(CURVE_SHARE * passes, measured.pace.passes_left())
            graphs = with_curves(graphs, layers, scored, curve_passes, seed)
        if measured.pace.passes_left() >= 2 * least_curve_passes(graphs):
            graphs = with_parts(graphs, layers, scored, CURVE_SHARE * passes, seed)
        graphs = with_stability(
            graphs, swept.flips, layers, len(swept.images), options.edge_weight, seed
        )

    collapse_level = level(scored.clean_accuracy, scored.chance)
    collapsed = np.flatnonzero(accuracies <= collapse_level)
    return graphs, Weakest(
        channels=channels,
        accuracy=accuracies.tolist(),
        collapse_level=collapse_level,
        collapse=int(collapsed[0]) + 1 if len(collapsed) else None,
        search_images=len(search.sample),
        effects=effects,
        effect_images=len(at_zero),
        ranking=ranking.leaders,
        max_drop=ranking.leaders[0].drop,
    )


def _effects(
    channels: list[RankedChannel], at_zero: AccuracyMeter, at_mean: AccuracyMeter
) -> list[Effect]:
    """Measure what each channel costs alone, when it is set to zero and when it is set to its mean."""
    alone = [[ranked.channel] for ranked in channels]
    zero_losses = map(at_zero.loss, at_zero.credits(alone))
    mean_losses = map(at_mean.loss, at_mean.credits(alone))
    return [
        Effect(
            channel=ranked.channel,
            drop=ranked.drop,
            images=ranked.images,
            zeroed=zeroed,
            mean=mean,
            zeroed_interval=zeroed_interval,
            mean_interval=mean_interval,
        )
        for ranked, (zeroed, zeroed_interval), (mean, mean_interval) in zip(
            channels, zero_losses, mean_losses, strict=True
        )
    ]
