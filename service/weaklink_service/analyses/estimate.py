"""Estimate how long a sweep takes on this device, by timing a few rows of each layer."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import MOST_ROWS
from weaklink_service.engine.chain import Chain
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.plan import WHOLE_MODEL, Plan
from weaklink_service.engine.runtime import Device
from weaklink_service.engine.suppressions import SingleChannels
from weaklink_service.engine.whole_model import Fills
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.rewrites.winograd import time_saved

# The timed rows of one layer take about this share of what the profile times a segment by.
TIMED_SHARE = 0.5
TIMINGS = 3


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
    # The clean scores, and the prefix.
    total = 2 * plain_pass
    for layer, (_, mass, _) in zip(plan.layers, statistics, strict=True):
        if plan.path == WHOLE_MODEL:
            per_row = plain_pass
        else:
            per_row = plan.within_memory(functools.partial(_row_seconds, plan, image, layer))
        total += np.count_nonzero(mass) * per_row
    return Estimate(total, plain_pass)


def _row_seconds(plan: Plan, image: Array, layer: Layer) -> float:
    chain = plan.chain
    affordable = TIMED_SHARE * chain.device.profile.timed_multiply_adds / max(layer.cost, 1)
    # Two steps' batches, so that a model that runs one row at a time is not timed on hundreds.
    most = 16 * max(step.rows for step in chain.plain)
    rows = int(np.clip(affordable, 1, min(most, MOST_ROWS)))
    singles = SingleChannels(layer, np.zeros(rows, int), np.arange(rows) % layer.channels, Fills())
    pipeline = chain.deciding(chain.prefix(image), singles, near_tie=0)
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
