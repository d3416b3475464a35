"""Settle suppressions on the fastest path that agrees with the whole model."""

import contextlib
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import MOST_ROWS, Batching
from weaklink_service.engine.chain import Chain, CleanTensors, Rewrites
from weaklink_service.engine.device import across_lanes, release_memory
from weaklink_service.engine.equivalence_check import EquivalenceCheck
from weaklink_service.engine.near_ties import BatchedWholeModel
from weaklink_service.engine.network import Network
from weaklink_service.engine.pipeline import Pipeline
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.suppressions import ChannelSets, Suppressions
from weaklink_service.engine.tuning import tune
from weaklink_service.engine.whole_model import WholeModel
from weaklink_service.errors import OutOfMemoryError
from weaklink_service.graph.cut import UncuttableError
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.rewrites.row_by_row import can_batch_exactly
from weaklink_service.profiles import SAFETY

# The paths, from the fastest to the plainest.
CUT = "cut"
ROW_AT_A_TIME = "cut, one row at a time"
WHOLE_MODEL = "whole model"
# Tuning takes about as long as this many runs of the model, and this many multiply-adds besides.
TUNING_PASSES = 600
TUNING_MULTIPLY_ADDS = 1e10

Result = TypeVar("Result")


class Plan:
    def __init__(self, network: Network, layers: Sequence[Layer], memory: int, images: Array):
        self.network = network
        self.layers = tuple(layers)
        self.memory = memory
        self.path = WHOLE_MODEL
        self.notes: list[str] = []
        # None if only the whole model can be trusted.
        self._chain: Chain | None = None
        self._check = EquivalenceCheck(network, layers, images)
        self._error = 0.0
        self._is_tuned = False
        self._untuned_work = 0.0
        self.batched_whole_model = BatchedWholeModel(network, layers, self._check)
        paths = {CUT: MOST_ROWS} if can_batch_exactly(network.flow) else {}
        for path, rows in (paths | {ROW_AT_A_TIME: 1}).items():
            try:
                self._chain = Chain.build(network, layers, Batching(network.device, memory, rows))
            except (UncuttableError, RunError):
                self.notes.append("The model cannot be cut at these layers.")
                break
            if self._chain_agrees():
                self.path = path
                break
            self._chain = None
            self.notes.append(f"The path '{path}' disagreed with the whole model.")

    @property
    def chain(self) -> Chain:
        """The one in use, which running out of memory replaces."""
        assert self._chain
        return self._chain

    def _chain_agrees(self) -> bool:
        try:
            error = self.within_memory(lambda: self._check.error(self.chain))
        except RunError:
            return False
        if error > self.network.tolerances.chain:
            return False
        self._error = error
        return True

    @property
    def will_tune(self) -> bool:
        """Rewrites change the order of sums, which quantization would magnify into whole steps."""
        return self.path == CUT and not (self._is_tuned or self.network.flow.quantized)

    def tune_if_repaid(self, multiply_adds: float) -> None:
        """Once the work so far, with this much more, has cost as much as tuning does."""
        self._untuned_work += multiply_adds
        if self._untuned_work > TUNING_PASSES * self.network.cost + TUNING_MULTIPLY_ADDS:
            self.tune()

    def tune(self, eager: bool = False) -> None:
        """Once, before the first sweep. The rewrites must also agree when all are in use."""
        if not self.will_tune:
            return
        self._chain, notes = self.within_memory(lambda: tune(self.chain, self._check, eager))
        agrees = False
        try:
            agrees = self._chain_agrees()
        finally:
            if not agrees:
                self._chain = self.chain.with_rewrites(Rewrites())
        self.notes += notes if agrees else ["Dropped the rewrites, as together they disagreed."]
        self._is_tuned = True
        self._release_buffers()

    def within_memory(self, attempt: Callable[[], Result]) -> Result:
        """When the device runs out of memory, halve the batches and try again."""
        while True:
            try:
                return attempt()
            except OutOfMemoryError:
                if not (self._chain and self._chain.can_halve):
                    raise
            self._chain = self.chain.halved()
            self._release_buffers()

    def _release_buffers(self) -> None:
        """The chain's own, and what the device's allocator has kept for later."""
        self._chain = self.chain.with_new_buffers()
        release_memory(self.network.device)

    def groups(
        self,
        images: Array,
        tally: Counter[str],
        base: ChannelSets | None = None,
        last: Layer | None = None,
    ) -> Iterator["Group"]:
        """The images, as many at a time as there is room for. One group is usable at once.

        `last` is the last layer that any suppression will start at.
        """
        start = 0

        def next_group() -> Group:
            if self._chain is None:
                return Group(self, images, range(start, start + 1), [], tally)
            # Even sizes, so that the last group fills its batches as well as the others.
            remaining = len(images) - start
            size = math.ceil(remaining / math.ceil(remaining / self._chain.group_size))
            clean = self._chain.prefix(images[start : start + size], base, last)
            return Group(self, images, range(start, start + size), clean, tally)

        while start < len(images):
            group = self.within_memory(next_group)
            yield group
            start = group.rows.stop

    def pipeline(
        self, clean: CleanTensors, suppressions: Suppressions, classes: Array
    ) -> Pipeline | None:
        """None if only the whole model can be trusted."""
        near_tie = max(self.network.tolerances.near_tie, SAFETY * self._error)
        return self._chain.deciding(clean, suppressions, near_tie, classes) if self._chain else None


@dataclass(frozen=True)
class Settled:
    """For some rows."""

    winners: Array
    # Of the class that was asked about, for each row's image.
    log_probabilities: Array
    near_ties: int


class Group:
    """Some of a call's images, with their prefixes run."""

    def __init__(
        self, plan: Plan, images: Array, rows: range, clean: CleanTensors, tally: Counter[str]
    ):
        self.rows = rows
        self._plan = plan
        self._images = images
        self._clean = clean
        self._tally = tally

    def settle(
        self, wanted: Sequence[Suppressions], classes: Array | None = None
    ) -> Iterator[Settled]:
        """Each in turn. They, and `classes`, number the images from the group's first."""
        asked = np.zeros(len(self.rows), int) if classes is None else classes
        pending = deque(wanted)
        running = self._run(list(pending), asked)

        def next_settled() -> Settled:
            nonlocal running
            try:
                return next(running)
            except OutOfMemoryError:
                # It starts only when it is next asked, and so with the smaller batches.
                running = self._run(list(pending), asked)
                raise

        try:
            while pending:
                yield self._plan.within_memory(next_settled)
                pending.popleft()
        finally:
            running.close()

    def _run(
        self, wanted: Sequence[Suppressions], classes: Array
    ) -> Generator[Settled, None, None]:
        """All the jobs are queued at once, so that no lane waits at the end of a layer."""
        network = self._plan.network
        whole = network.whole_model(self._plan.layers)

        def run(job: tuple[Suppressions, Pipeline | None, range]) -> Settled:
            suppressions, pipeline, rows = job
            if pipeline:
                return self._on_chain(whole, suppressions, pipeline, rows)
            winner, logits = self._on_whole_model(whole, suppressions, rows[0])
            asked = classes[suppressions.images[rows]]
            return Settled(np.array([winner]), network.log_probabilities([logits], asked), 1)

        pipelines = [
            self._plan.pipeline(self._clean, x, classes) if len(x.images) else None for x in wanted
        ]
        jobs = [
            [(suppressions, pipeline, rows) for rows in _shares(pipeline, len(suppressions.images))]
            for suppressions, pipeline in zip(wanted, pipelines, strict=True)
        ]
        with contextlib.closing(
            across_lanes(network.device, run, itertools.chain(*jobs))
        ) as results:
            for own_jobs, pipeline in zip(jobs, pipelines, strict=True):
                settled = _joined([next(results) for _ in own_jobs])
                on_chain = len(settled.winners) * (pipeline.cost if pipeline else 0)
                self._tally["near_ties"] += settled.near_ties
                self._tally["multiply_adds"] += on_chain + settled.near_ties * network.cost
                yield settled

    def _on_chain(
        self, whole: WholeModel, suppressions: Suppressions, pipeline: Pipeline, rows: range
    ) -> Settled:
        winners, contenders, log_probabilities = pipeline.run(rows)
        doubtful = rows.start + np.flatnonzero(contenders != 1)
        own_images = self._images[self.rows.start : self.rows.stop]
        batched, their_winners = self._plan.batched_whole_model.settle(
            self._plan.chain, own_images, suppressions, doubtful
        )
        winners[batched - rows.start] = their_winners
        for row in np.setdiff1d(doubtful, batched):
            winners[row - rows.start], _ = self._on_whole_model(whole, suppressions, row)
        return Settled(winners, log_probabilities, len(doubtful))

    def _on_whole_model(
        self, whole: WholeModel, suppressions: Suppressions, row: int
    ) -> tuple[int, Array]:
        """The winner, and the logits."""
        keep = {
            layer.tensor: suppressions.keep(layer, np.array([row]))[0]
            for layer in suppressions.layers
        }
        image = self.rows[suppressions.images[row]]
        return self._plan.network.decide(whole, self._images, image, keep, suppressions.fills)


def _shares(pipeline: Pipeline | None, count: int) -> list[range]:
    if pipeline and count:
        return pipeline.shares(count)
    return [range(row, row + 1) for row in range(count)]


def _joined(parts: Sequence[Settled]) -> Settled:
    return Settled(
        np.concatenate([np.empty(0, int), *(part.winners for part in parts)]),
        np.concatenate([np.empty(0, np.float32), *(part.log_probabilities for part in parts)]),
        sum(part.near_ties for part in parts),
    )
