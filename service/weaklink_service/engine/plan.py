"""Settle suppressions on the fastest path that agrees with the whole model."""

import contextlib
import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import MOST_ROWS, Batching
from weaklink_service.engine.chain import Chain, CleanTensors, Rewrites
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.equivalence_check import EquivalenceCheck
from weaklink_service.engine.network import Network
from weaklink_service.engine.pipeline import Pipeline
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.suppressions import ChannelSets, Suppressions
from weaklink_service.engine.tuning import tune
from weaklink_service.engine.whole_model import WholeModel
from weaklink_service.errors import OutOfMemoryError
from weaklink_service.graph.cut import UncuttableError
from weaklink_service.graph.layers import Layer

# Scores within this many times the chain's measured error are a near tie too.
SAFETY = 16

Result = TypeVar("Result")


class Plan:
    def __init__(self, network: Network, layers: Sequence[Layer], memory: int, images: Array):
        self.network = network
        self.layers = tuple(layers)
        self.memory = memory
        self.path = "whole model"
        self.notes: list[str] = []
        # None if only the whole model can be trusted.
        self._chain: Chain | None = None
        self._check = EquivalenceCheck(network, layers, images)
        self._error = 0.0
        self._is_tuned = False
        # Batching changes the order of sums, and quantization magnifies that into whole steps.
        paths = {} if network.flow.quantized else {"cut": MOST_ROWS}
        for path, rows in (paths | {"cut, one row at a time": 1}).items():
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

    def tune(self, eager: bool = False) -> None:
        """Once, before the first sweep. The rewrites must also agree when all are in use."""
        if self._is_tuned or self.path != "cut":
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

    def within_memory(self, attempt: Callable[[], Result]) -> Result:
        """When the device runs out of memory, halve the batches and try again."""
        while True:
            try:
                return attempt()
            except OutOfMemoryError:
                if not (self._chain and self._chain.can_halve):
                    raise
                self._chain = self._chain.halved()

    def groups(
        self, images: Array, tally: Counter[str], base: ChannelSets | None = None
    ) -> Iterator["Group"]:
        """The images, as many at a time as there is room for. One group is usable at once."""
        start = 0

        def next_group() -> Group:
            if self._chain is None:
                return Group(self, images, range(start, start + 1), [], tally)
            # Even sizes, so that the last group fills its batches as well as the others.
            remaining = len(images) - start
            size = math.ceil(remaining / math.ceil(remaining / self._chain.group_size))
            clean = self._chain.prefix(images[start : start + size], base)
            return Group(self, images, range(start, start + size), clean, tally)

        while start < len(images):
            group = self.within_memory(next_group)
            yield group
            start = group.rows.stop

    def pipeline(self, clean: CleanTensors, suppressions: Suppressions) -> Pipeline | None:
        """None if only the whole model can be trusted."""
        near_tie = max(self.network.tolerances.near_tie, SAFETY * self._error)
        return self._chain.deciding(clean, suppressions, near_tie) if self._chain else None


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

    def settle(self, wanted: Sequence[Suppressions]) -> Iterator[Array]:
        """For each in turn, each row's class. They number the images from the group's first."""
        pending = deque(wanted)
        running = self._run(list(pending))

        def next_winners() -> Array:
            nonlocal running
            try:
                return next(running)
            except OutOfMemoryError:
                # It starts only when it is next asked, and so with the smaller batches.
                running = self._run(list(pending))
                raise

        try:
            while pending:
                yield self._plan.within_memory(next_winners)
                pending.popleft()
        finally:
            running.close()

    def _run(self, wanted: Sequence[Suppressions]) -> Generator[Array, None, None]:
        """All the jobs are queued at once, so that no lane waits at the end of a layer."""
        network = self._plan.network
        whole = network.whole_model(self._plan.layers)

        def run(job: tuple[Suppressions, Pipeline | None, range]) -> tuple[Array, int]:
            """The winners, and how many of them the whole model had to settle."""
            suppressions, pipeline, rows = job
            winners, contenders = pipeline.run(rows) if pipeline else np.zeros((2, len(rows)), int)
            doubtful = np.flatnonzero(contenders != 1)
            for place in doubtful:
                winners[place] = self._on_whole_model(whole, suppressions, rows[place])
            return winners, len(doubtful)

        pipelines = [self._plan.pipeline(self._clean, suppressions) for suppressions in wanted]
        jobs = [
            [(suppressions, pipeline, rows) for rows in _shares(pipeline, len(suppressions.images))]
            for suppressions, pipeline in zip(wanted, pipelines, strict=True)
        ]
        with contextlib.closing(
            across_lanes(network.device, run, itertools.chain(*jobs))
        ) as results:
            for own_jobs, pipeline in zip(jobs, pipelines, strict=True):
                done = [next(results) for _ in own_jobs]
                winners = np.concatenate([np.empty(0, int), *(found for found, _ in done)])
                near_ties = sum(count for _, count in done)
                row_cost = pipeline.cost if pipeline else 0
                self._tally["near_ties"] += near_ties
                self._tally["multiply_adds"] += near_ties * network.cost + len(winners) * row_cost
                yield winners

    def _on_whole_model(self, whole: WholeModel, suppressions: Suppressions, row: int) -> int:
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
