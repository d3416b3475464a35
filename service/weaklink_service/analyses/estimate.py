"""Estimate how long a sweep takes on this device, by timing a few rows of each layer."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.chain import Chain
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.plan import WHOLE_MODEL, Plan
from weaklink_service.engine.runtime import Device
from weaklink_service.engine.suppressions import Fills, SingleChannels
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.rewrites.winograd import time_saved

# The timed rows of one layer take about this share of what the profile times a segment by.
TIMED_SHARE = 0.5
TIMINGS = 3
MOST_TIMED_LAYERS = 6
MOST_TIMED_ROWS = 256


@dataclass(frozen=True)
class Estimate:
    """Seconds for one image, with every lane busy."""

    sweep: float
    # For one run of the whole model.
    plain_pass: float


def estimate(plan: Plan, images: Array) -> Estimate:
    network = plan.network
    whole = network.whole_model(plan.layers)
    image = images[:1]
    plain_pass = _seconds(network.device, lambda: whole.run(image[0]))
    statistics = whole.run(image[0]).statistics
    live = [np.count_nonzero(mass) for _, mass, _ in statistics]
    per_row = plain_pass if plan.path == WHOLE_MODEL else _seconds_by_layer(plan, image)
    # Besides the suppressions, there are the clean scores and the prefix.
    return Estimate(float(np.sum(np.multiply(live, per_row))) + 2 * plain_pass, plain_pass)


def _seconds_by_layer(plan: Plan, image: Array) -> Array:
    """For one row. Of many layers, a few are timed, and the others lie between them by their costs."""
    by_cost = sorted(plan.layers, key=lambda layer: layer.cost)
    places = np.unique(np.linspace(0, len(by_cost) - 1, MOST_TIMED_LAYERS).round().astype(int))
    timed = [by_cost[place] for place in places]
    seconds = [plan.within_memory(functools.partial(_row_seconds, plan, image, x)) for x in timed]
    return np.asarray(np.interp([x.cost for x in plan.layers], [x.cost for x in timed], seconds))


def _row_seconds(plan: Plan, image: Array, layer: Layer) -> float:
    chain = plan.chain
    affordable = TIMED_SHARE * chain.device.profile.timed_multiply_adds / max(layer.cost, 1)
    # Two steps' batches, so that a model that runs one row at a time is not timed on hundreds.
    most = 16 * max(step.rows for step in chain.plain)
    rows = int(np.clip(affordable, 1, min(most, MOST_TIMED_ROWS)))
    singles = SingleChannels(layer, np.zeros(rows, int), np.arange(rows) % layer.channels, Fills())
    network = plan.network
    comparison = network.task.against([network.decide(plan.clean_runs(image)[0], row=0)])
    pipeline = chain.deciding(chain.prefix(image), singles, comparison, near_tie=0)
    seconds = _seconds(chain.device, lambda: pipeline.run(range(rows))) / rows
    return seconds * (_share_after_tuning(chain, layer) if plan.will_tune else 1)


def _share_after_tuning(chain: Chain, layer: Layer) -> float:
    """By arithmetic, since tuning takes too long to wait for."""
    flow = chain.builder.network.flow
    corrected = [consumer.node for consumer in chain.consumers[layer]]
    first = chain.starts[layer] + bool(corrected)
    saved = flow.cost(corrected) + sum(map(time_saved, chain.segments[first:]))
    # Masks, pools and activations stay, however little arithmetic does.
    return max(1 - saved / max(layer.cost, 1), 0.25)


def _seconds(device: Device, work: Callable[[], object]) -> float:
    """The best of a few timings, for one of the runs that the lanes make side by side."""
    times = []
    for _ in range(TIMINGS):
        started = time.perf_counter()
        list(across_lanes(device, lambda _: work(), range(device.lanes)))
        times.append((time.perf_counter() - started) / device.lanes)
    return min(times)
