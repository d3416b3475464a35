"""Try each rewrite on the device at hand, and keep those that agree and are faster."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from weaklink_service.engine.batching import MOST_ROWS, weight_bytes
from weaklink_service.engine.chain import Chain, CleanTensors, Rewrites
from weaklink_service.engine.device import across_lanes, is_refusal
from weaklink_service.engine.equivalence_check import EquivalenceCheck
from weaklink_service.engine.network import relative_error
from weaklink_service.engine.pipeline import Stage, Step
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.suppressions import SingleChannels
from weaklink_service.errors import DeviceError, OutOfMemoryError
from weaklink_service.graph.cut import copy_for_any_batch, pick
from weaklink_service.graph.program import Spec
from weaklink_service.graph.rewrites.correction import correction
from weaklink_service.graph.rewrites.dense import copy_as_dense, dense
from weaklink_service.graph.rewrites.fusion import fusion
from weaklink_service.graph.rewrites.winograd import WORTHWHILE, winograd

# Fusing holds a second copy of the weights, and gains little where they are large.
FUSED_BYTES = 8 << 20
# Two pipelines are timed in turn, since a shared machine's speed drifts: for this long, and within
# these counts.
TIMING_SECONDS = 0.1
FEWEST_TIMINGS = 2
MOST_TIMINGS = 12
CLEAR_LEAD = 1.25
# Timings are noisy, and a rewrite is seldom really slower. It is dropped only if it takes this much longer.
SLOWER = 1.02
# A long chain is also fused in aligned runs of these lengths, so that any suffix takes few steps.
LONG_CHAIN = 24
FUSED_LENGTHS = (4, 16, 64)


@dataclass(frozen=True)
class Candidate:
    name: str
    # The same work, as it runs now and as rewritten.
    present: list[Stage]
    rewritten: list[Stage]
    # What the chain gains if it is kept.
    rewrites: Rewrites
    # It saves so many calls that it needs no timing.
    is_surely_faster: bool = False


def tune(chain: Chain, check: EquivalenceCheck, eager: bool = False) -> tuple[Chain, list[str]]:
    """The chain with its rewrites, and a note on each that is kept, or dropped as wrong.

    `eager` disregards speed.
    """
    clean = chain.prefix(check.images)
    # No suppression runs the first segment, which ends at the first layer.
    suffix = range(1, len(chain.segments))
    makers: list[Callable[[Chain, CleanTensors], Candidate | None]] = [
        *(partial(_dense, index=index) for index in suffix),
        *(partial(_winograd, index=index, eager=eager) for index in suffix),
        *(partial(_fusion, span=span) for span in _spans_to_fuse(chain)),
        *(partial(_correction, sample=sample) for sample in check.suppressions),
    ]
    notes = []
    for make in makers:
        try:
            if (candidate := make(chain, clean)) is None:
                continue
            if not _agrees(chain, candidate, len(check.images)):
                notes.append(f"Dropped, as it disagreed: {candidate.name}.")
            elif eager or candidate.is_surely_faster or _is_faster(chain, candidate):
                chain = chain.with_rewrites(chain.rewrites | candidate.rewrites)
                notes.append(f"In use: {candidate.name}.")
        except (RunError, DeviceError) as error:
            if not (isinstance(error, OutOfMemoryError) or is_refusal(error, chain.device)):
                raise
            notes.append("Dropped a rewrite that did not run on this device.")
    return chain, notes


def _dense(chain: Chain, clean: CleanTensors, index: int) -> Candidate | None:
    segment = chain.segments[index]
    if (graph := dense(segment)) is None:
        return None
    return _replacement(chain, clean, index, "dense", chain.builder.segment_step(segment, graph))


def _winograd(chain: Chain, clean: CleanTensors, index: int, eager: bool) -> Candidate | None:
    segment = chain.segments[index]
    copy = copy_as_dense if index in chain.rewrites.replaced else copy_for_any_batch
    if (made := winograd(segment, copy, np.inf if eager else WORTHWHILE)) is None:
        return None
    # Transformed tiles are up to twice the size of what they are made from.
    largest = Spec((1, 2 * max(spec.row_bytes for spec in segment.tensors)), np.dtype(np.uint8))
    wanted = 1.5 * chain.device.profile.winograd_rows / made.tiles
    rows = chain.builder.batching.rows([largest], int(wanted * largest.row_bytes))
    step = Step(chain.builder.session(made.graph), chain.plain[index].outputs, rows, made.cost)
    return _replacement(chain, clean, index, "Winograd", step)


def _spans_to_fuse(chain: Chain) -> list[range]:
    """Across the cut at each layer that has another just after it, and in a long chain's runs."""
    spans = [
        range(start - 1, start + 1)
        for layer, start in chain.starts.items()
        if chain.consumers[layer]
    ]
    count = len(chain.segments)
    if count > LONG_CHAIN:
        # Counted from the end, which every suffix reaches.
        spans += [range(end - n, end) for n in FUSED_LENGTHS for end in range(count, n, -n)]
    return [span for span in spans if span.start > 0]


def _fusion(chain: Chain, clean: CleanTensors, span: range) -> Candidate | None:
    """Only where no other rewrite has been kept."""
    overlaps_a_pair = (
        len(span) == 2 and range(span.start - 1, span.start + 1) in chain.rewrites.fused
    )
    if overlaps_a_pair or any(index in chain.rewrites.replaced for index in span):
        return None
    segment = fusion([chain.segments[index] for index in span])
    graph = segment.graph()
    if weight_bytes(graph) > FUSED_BYTES:
        return None
    source = _source(chain, clean, span.start)
    step = chain.builder.segment_step(segment, graph)
    return Candidate(
        f"fusion of {len(span)} segments up to {segment.outputs[-1]}",
        present=[source, *chain.unmasked_stages(span)],
        rewritten=[source, Stage(step)],
        rewrites=Rewrites(fused={span: step}),
        is_surely_faster=len(span) >= min(FUSED_LENGTHS),
    )


def _source(chain: Chain, clean: CleanTensors, index: int) -> Stage:
    """Any number of rows of a segment's inputs, from the few images of the equivalence check."""
    segment = chain.segments[index]
    images = clean[index - 1][0].spec.shape[0]
    specs = chain.builder.specs(segment.inputs)
    picker = Step(chain.builder.session(pick(segment)), specs, chain.builder.batching.rows(specs))
    return Stage(picker, clean[index - 1], lambda rows: [rows % images])


def _replacement(
    chain: Chain, clean: CleanTensors, index: int, rewrite: str, step: Step
) -> Candidate:
    source = _source(chain, clean, index)
    return Candidate(
        f"{rewrite} up to {chain.segments[index].outputs[-1]}",
        present=[source, Stage(chain.fastest(index))],
        rewritten=[source, Stage(step)],
        rewrites=Rewrites(replaced={index: step}),
    )


def _correction(chain: Chain, clean: CleanTensors, sample: SingleChannels) -> Candidate | None:
    layer = sample.layer
    consumers = chain.consumers[layer]
    segment = chain.segments[chain.starts[layer]]
    if not consumers or (graph := correction(segment, layer, consumers)) is None:
        return None
    outputs = chain.builder.specs(segment.outputs)
    # Each row gathers its channel's weights, and nothing is shared between rows.
    gathered = max(x.node.inputs[1].values.nbytes for x in consumers) // layer.channels
    rows = chain.builder.batching.rows([*outputs, Spec((1, gathered), np.dtype(np.uint8))])
    cost = segment.flow.cost(segment.nodes) // layer.channels
    step = Step(chain.builder.session(graph), outputs, rows, cost)
    repeated = replace(
        sample,
        images=np.resize(sample.images, 2 * MOST_ROWS),
        channels=np.resize(sample.channels, 2 * MOST_ROWS),
    )
    return Candidate(
        f"correction after {layer.name}",
        present=chain.masked_stages(clean, repeated),
        rewritten=[chain.corrected_stage(clean, repeated, step)],
        rewrites=Rewrites(corrections={layer: step}),
    )


def _agrees(chain: Chain, candidate: Candidate, rows: int) -> bool:
    present = chain.pipeline(candidate.present).run(range(rows))
    rewritten = chain.pipeline(candidate.rewritten).run(range(rows))
    return max(map(relative_error, rewritten, present)) <= chain.builder.network.tolerances.rewrite


def _is_faster(chain: Chain, candidate: Candidate) -> bool:
    """By each one's best time, so the first run, which also pays for its memory, does not count."""
    started = time.perf_counter()
    times: list[tuple[float, float]] = []
    while len(times) < MOST_TIMINGS:
        times.append((_seconds(chain, candidate.present), _seconds(chain, candidate.rewritten)))
        present, rewritten = np.min(times, axis=0)
        # A close call is timed more often, even when that takes long.
        is_clear = max(present / rewritten, rewritten / present) > CLEAR_LEAD
        if is_clear and len(times) >= FEWEST_TIMINGS:
            break
        if len(times) >= 2 * FEWEST_TIMINGS and time.perf_counter() - started > TIMING_SECONDS:
            break
    return bool(rewritten < SLOWER * present)


def _seconds(chain: Chain, stages: Sequence[Stage]) -> float:
    """For one row, with every lane busy, since lanes compete for memory."""
    device = chain.device
    pipeline = chain.pipeline(stages)
    last = stages[-1].step
    rows = max(stage.step.rows for stage in stages)
    if last in chain.plain and not device.fixed_shapes:
        rows = min(rows, max(int(device.profile.timed_multiply_adds / max(last.cost, 1)), 1))
    started = time.perf_counter()
    list(across_lanes(device, pipeline.run, [range(rows)] * device.lanes))
    return (time.perf_counter() - started) / rows
