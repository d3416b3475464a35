"""Settle near ties in batches, before any is run alone.

The chain rounds otherwise than the whole model does, at each cut and in each rewrite. The uncut
model on a batch differs far less, so it can tell most of the chain's near ties apart.
"""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import weight_bytes
from weaklink_service.engine.chain import Chain
from weaklink_service.engine.device import is_refusal
from weaklink_service.engine.equivalence_check import EquivalenceCheck
from weaklink_service.engine.network import Network
from weaklink_service.engine.pipeline import Stage, Step
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.suppressions import SingleChannels, Suppressions
from weaklink_service.errors import DeviceError, OutOfMemoryError
from weaklink_service.graph.cut import Segment, copy_for_any_batch, cut
from weaklink_service.graph.edit import writes
from weaklink_service.graph.intervention import (
    Intervention,
    Kind,
    add_sites,
    insert_sites,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.profiles import SAFETY
from weaklink_service.tasks.task import Compared, Comparison

# Fewer rows than this are as quick one at a time.
FEWEST_ROWS = 4


class BatchedWholeModel:
    """It is built when it is first needed, since it holds another copy of the weights."""

    def __init__(self, network: Network, layers: Sequence[Layer], check: EquivalenceCheck) -> None:
        self._network = network
        self._layers = layers
        self._check = check
        self._lock = threading.Lock()
        self._is_built = False
        # None if it cannot be built, or does not agree with the whole model.
        self._step: Step | None = None
        self._near_tie = 0.0

    def settle(
        self,
        chain: Chain,
        images: Array,
        suppressions: Suppressions,
        rows: Array,
        comparison: Comparison,
    ) -> Compared | None:
        """Some of the rows may still be in doubt. None if it is no help."""
        own_images = suppressions.images[rows]
        try:
            if len(rows) < FEWEST_ROWS or not (step := self._built(chain)):
                return None
            stages = [
                self._stage(step, images, suppressions, rows),
                chain.reduction_stage(comparison, own_images, self._near_tie),
            ]
            reduced = chain.pipeline(stages).run(range(len(rows)))
        except DeviceError as error:
            if not is_refusal(error, chain.device):
                raise
            # It only saves time, so the plan goes on without it.
            self._step = None
            self._is_built = True
            return None
        return comparison.read(own_images, reduced, self._near_tie)

    def _built(self, chain: Chain) -> Step | None:
        with self._lock:
            if not self._is_built:
                with contextlib.suppress(RunError, OutOfMemoryError):
                    self._build(chain)
                self._is_built = True
        # Its batch follows the chain's, if that has been halved since.
        most_rows = min(step.rows for step in chain.plain)
        step = self._step
        return step and replace(step, rows=min(step.rows, most_rows))

    def _build(self, chain: Chain) -> None:
        network = self._network
        # A quantized chain has the whole model's very bits, so its near ties are real ones.
        if network.flow.quantized or network.source.unbatched:
            return
        (segment,) = cut(network.flow, network.task.ends, [])
        graph = _with_row_sites(segment, self._layers)
        if weight_bytes(graph) > network.device.profile.spare_weight_bytes:
            return
        step = chain.builder.segment_step(segment, graph)
        rows = np.arange(len(self._check.images))

        def ends(singles: SingleChannels) -> list[Array]:
            stage = self._stage(step, self._check.images, singles, rows)
            return chain.pipeline([stage]).run(range(len(rows)))

        error = self._check.error_of(ends)
        if error <= network.tolerances.chain:
            self._step = step
            self._near_tie = max(network.tolerances.batched_near_tie, SAFETY * error)

    def _stage(self, step: Step, images: Array, suppressions: Suppressions, rows: Array) -> Stage:
        def feed(places: Array) -> list[Array]:
            own = rows[places]
            feeds = [images[suppressions.images[own]]]
            for layer in self._layers:
                if layer in suppressions.layers:
                    change = suppressions.intervention(layer, own)
                else:
                    change = Intervention.untouched(layer, len(own))
                feeds += change.feeds(Kind.CONSTANT)
            return feeds

        return Stage(step, feed=feed)


def _with_row_sites(segment: Segment, layers: Sequence[Layer]) -> gs.Graph:
    """Copy the segment. After the images come each layer's `keep` and `fill`, with a row for each."""
    emit = segment.emitter()
    sites = add_sites(emit, layers, Kind.CONSTANT, "rows")
    for node in segment.nodes:
        copy_for_any_batch(emit, segment.flow, node)
        insert_sites(emit, sites, writes(node))
    return emit.finish(emit.tensors[name] for name in segment.outputs)
