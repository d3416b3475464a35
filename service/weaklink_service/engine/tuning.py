"""Try each rewrite on the device at hand, and keep those that agree and are faster."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from weaklink_service.engine.batching import MOST_ROWS, weight_bytes
from weaklink_service.engine.chain import Chain, Clean
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import relative_error
from weaklink_service.engine.route import Step, Stop
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.trial import Trial
from weaklink_service.engine.work import Singles
from weaklink_service.errors import OutOfMemoryError
from weaklink_service.graph.cut import copy_for_any_batch, pick
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec
from weaklink_service.graph.rewrites.correction import correction
from weaklink_service.graph.rewrites.dense import copy_as_dense, dense
from weaklink_service.graph.rewrites.fusion import fusion
from weaklink_service.graph.rewrites.winograd import WORTHWHILE, winograd

# The most that a rewritten segment's outputs may differ from the plain one's, relatively.
LARGEST_ERROR = 3e-4
# The rows of the matrix products that Winograd needs, to repay reading its larger weights.
PRODUCT_ROWS = {"cpu": 256, "cuda": 4096}
# Multiply-adds that are enough to time a plain segment by.
TIMED_COST = {"cpu": 4e9, "cuda": 1e12}
# Fusing holds a second copy of the weights, and gains little where they are large.
FUSED_BYTES = 8 << 20
# Two routes take turns, since a shared machine's speed drifts: for this long, within these counts.
TIMING_SECONDS = 0.1
FEWEST_TIMINGS = 2
MOST_TIMINGS = 12
CLEAR_LEAD = 1.25


@dataclass(frozen=True)
class Candidate:
    name: str
    # The same work, as it runs now and as rewritten.
    present: list[Stop]
    rewritten: list[Stop]
    adopt: Callable[[], None]


def tune(chain: Chain, trial: Trial, eager: bool = False) -> list[str]:
    """Returns a note on each rewrite kept, or dropped as wrong. `eager` disregards speed."""
    clean = chain.prefix(trial.images)
    notes = []
    # No suppression runs the first segment, which ends at the first layer.
    suffix = range(1, len(chain.segments))
    makers = [partial(_dense, chain, clean, index) for index in suffix]
    makers += [partial(_winograd, chain, clean, index, eager) for index in suffix]
    makers += [partial(_fusion, chain, clean, layer) for layer in chain.starts]
    makers += [partial(_correction, chain, clean, work) for work in trial.works]
    for make in makers:
        try:
            if (candidate := make()) is None:
                continue
            present, rewritten = (
                chain.route(stops).run(range(len(trial.images)))
                for stops in (candidate.present, candidate.rewritten)
            )
            if max(map(relative_error, rewritten, present)) > LARGEST_ERROR:
                notes.append(f"Dropped, as it disagreed: {candidate.name}.")
            elif eager or _is_faster(chain, candidate):
                candidate.adopt()
                notes.append(f"In use: {candidate.name}.")
        except (RunError, OutOfMemoryError):
            notes.append("Dropped a rewrite that did not run on this device.")
    return notes


def _dense(chain: Chain, clean: Clean, index: int) -> Candidate | None:
    if (graph := dense(chain.segments[index])) is None:
        return None
    return _replacement(chain, clean, index, "dense", chain.step(chain.segments[index], graph))


def _winograd(chain: Chain, clean: Clean, index: int, eager: bool) -> Candidate | None:
    segment = chain.segments[index]
    present = chain.fast[index]
    copy = copy_for_any_batch if present is chain.plain[index] else copy_as_dense
    if (made := winograd(segment, copy, np.inf if eager else WORTHWHILE)) is None:
        return None
    # Transformed tiles are up to twice the size of what they are made from.
    largest = Spec((1, 2 * max(spec.row_bytes for spec in segment.tensors)), np.dtype(np.uint8))
    wanted = 1.5 * PRODUCT_ROWS[chain.network.device.kind] / made.tiles
    rows = chain.batching.rows([largest], int(wanted * largest.row_bytes))
    step = Step(chain.session(made.graph), present.outputs, rows, made.cost)
    return _replacement(chain, clean, index, "Winograd", step)


def _fusion(chain: Chain, clean: Clean, layer: Layer) -> Candidate | None:
    """Across the cut at a layer, where no other rewrite has been kept."""
    index = chain.starts[layer] - 1
    pair = slice(index, index + 2)
    if (
        not (index and chain.consumers[layer])
        or chain.fast[pair] != chain.plain[pair]
        or index - 1 in chain.fused
    ):
        return None
    segment = fusion(*chain.segments[pair])
    if weight_bytes(graph := segment.graph()) > FUSED_BYTES:
        return None
    source = _source(chain, clean, index)
    step = chain.step(segment, graph)
    adopt = partial(chain.fused.__setitem__, index, step)
    return Candidate(
        f"fusion across {layer.name}",
        [source, *map(Stop, chain.fast[pair])],
        [source, Stop(step)],
        adopt,
    )


def _source(chain: Chain, clean: Clean, index: int) -> Stop:
    """Any number of rows of a segment's inputs, from the trial's few images."""
    segment = chain.segments[index]
    given = clean[index - 1][0].spec.shape[0]
    specs = chain.specs(segment.inputs)
    picker = Step(chain.session(pick(segment)), specs, chain.batching.rows(specs))
    return Stop(picker, clean[index - 1], lambda numbers: [numbers % given])


def _replacement(chain: Chain, clean: Clean, index: int, rewrite: str, step: Step) -> Candidate:
    source = _source(chain, clean, index)
    return Candidate(
        f"{rewrite} up to {chain.segments[index].outputs[-1]}",
        [source, Stop(chain.fast[index])],
        [source, Stop(step)],
        partial(chain.fast.__setitem__, index, step),
    )


def _correction(chain: Chain, clean: Clean, sample: Singles) -> Candidate | None:
    layer = sample.layer
    consumers = chain.consumers[sample.layer]
    segment = chain.segments[chain.starts[layer]]
    if not consumers or (graph := correction(segment, layer, consumers)) is None:
        return None
    outputs = chain.specs(segment.outputs)
    # Each row gathers its channel's weights, and nothing is shared between rows.
    gathered = max(x.node.inputs[1].values.nbytes for x in consumers) // layer.channels
    rows = chain.batching.rows([*outputs, Spec((1, gathered), np.dtype(np.uint8))])
    step = Step(
        chain.session(graph), outputs, rows, segment.flow.cost(segment.nodes) // layer.channels
    )
    count = 2 * MOST_ROWS
    work = Singles(
        layer, np.resize(sample.images, count), np.resize(sample.channels, count), sample.fills
    )
    adopt = partial(chain.corrections.__setitem__, layer, step)
    name = f"correction after {layer.name}"
    return Candidate(name, chain.gated(clean, work), [chain.corrected(clean, work, step)], adopt)


def _is_faster(chain: Chain, candidate: Candidate) -> bool:
    """By each one's best time, so the first run, which also pays for its memory, does not count."""
    started = time.perf_counter()
    times = list[list[float]]()
    while len(times) < MOST_TIMINGS:
        times.append([_seconds(chain, stops) for stops in (candidate.present, candidate.rewritten)])
        present, rewritten = np.min(times, axis=0)
        # A close call gets more turns, even when they are long.
        enough = FEWEST_TIMINGS * (
            1 if max(present / rewritten, rewritten / present) > CLEAR_LEAD else 2
        )
        if len(times) >= enough and time.perf_counter() - started > TIMING_SECONDS:
            break
    return bool(rewritten < present)


def _seconds(chain: Chain, stops: Sequence[Stop]) -> float:
    """For one row, with every lane busy, since lanes compete for memory."""
    device = chain.network.device
    route = chain.route(stops)
    last = stops[-1].step
    rows = max(stop.step.rows for stop in stops)
    if last in chain.plain and not device.fixed_shapes:
        rows = min(rows, max(int(TIMED_COST[device.kind] / max(last.cost, 1)), 1))
    started = time.perf_counter()
    list(across_lanes(device, route.run, [range(rows)] * device.lanes))
    return (time.perf_counter() - started) / rows
