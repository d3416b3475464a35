"""Settle suppressions on the fastest path that agrees with the whole model."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import MOST_ROWS, Batching
from weaklink_service.engine.chain import Chain, Clean
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.engine.route import Route
from weaklink_service.engine.runtime import RunError
from weaklink_service.engine.trial import Trial
from weaklink_service.engine.tuning import tune
from weaklink_service.engine.work import Sets, Work
from weaklink_service.errors import OutOfMemoryError
from weaklink_service.graph.cut import UncuttableError
from weaklink_service.graph.layers import Layer

# A chain whose logits are further than this from the whole model's, relatively, is dropped.
LARGEST_ERROR = {"single": 1e-4, "half": 1e-2}
# Scores this close are a near tie, and so are any within SAFETY times the measured error.
NEAR_TIE = {"single": 1e-4, "half": 4e-3}
SAFETY = 16

Result = TypeVar("Result")


class Plan:
    def __init__(self, network: Network, layers: Sequence[Layer], memory: int, images: Array):
        self.network = network
        self.layers = tuple(layers)
        self.memory = memory
        self.path = "whole model"
        self.notes = list[str]()
        self._precision = "half" if network.half_precision else "single"
        self._trial = Trial(network, layers, images)
        self._chain: Chain | None = None
        self._error = 0.0
        self._tuned = False
        # Batching changes the order of sums, and quantization magnifies that into whole steps.
        paths = {"cut": MOST_ROWS} if not network.flow.quantized else {}
        for path, rows in (paths | {"cut, one row at a time": 1}).items():
            try:
                chain = Chain(network, layers, Batching(network.device, memory, rows))
            except (UncuttableError, RunError):
                self.notes.append("The model cannot be cut at these layers.")
                break
            if self._adopt(chain):
                self.path = path
                break
            self.notes.append(f"The path '{path}' disagreed with the whole model.")

    def _adopt(self, chain: Chain) -> bool:
        try:
            error = _shrinking(chain, lambda: self._trial.error(chain))
        except RunError:
            return False
        if agrees := error <= LARGEST_ERROR[self._precision]:
            self._chain = chain
            self._error = error
        return agrees

    def tune(self, eager: bool = False) -> None:
        """Once, before the first sweep. The rewrites must also agree when all are in use."""
        if (chain := self._chain) is None or self._tuned or self.path != "cut":
            return
        try:
            notes = _shrinking(chain, lambda: tune(chain, self._trial, eager))
            self._tuned = self._adopt(chain)
        finally:
            if not self._tuned:
                chain.untune()
        self.notes += (
            notes if self._tuned else ["Dropped the rewrites, as together they disagreed."]
        )
        self._tuned = True

    def groups(
        self, images: Array, tally: Counter[str], base: Sets | None = None
    ) -> Iterator["Group"]:
        """The images, as many at a time as there is room for. One group is usable at once."""
        start = 0

        def next_group() -> Group:
            chain = self._chain
            remaining = len(images) - start
            # Even sizes, so that the last group fills its batches as well as the others.
            size = -(-remaining // -(-remaining // chain.group_size)) if chain else 1
            clean = chain.prefix(images[start : start + size], base) if chain else []
            return Group(self, images, range(start, start + size), clean, tally)

        while start < len(images):
            group = _shrinking(self._chain, next_group)
            yield group
            start = group.rows.stop

    def route(self, clean: Clean, work: Work) -> Route | None:
        """None if only the whole model can be trusted."""
        tolerance = max(NEAR_TIE[self._precision], SAFETY * self._error)
        return self._chain.judged(clean, work, tolerance) if self._chain else None

    def shrink(self) -> bool:
        return bool(self._chain and self._chain.halve())


class Group:
    """Some of a call's images, with their prefixes run."""

    def __init__(self, plan: Plan, images: Array, rows: range, clean: Clean, tally: Counter[str]):
        self.rows = rows
        self._plan = plan
        self._images = images
        self._clean = clean
        self._tally = tally

    def settle(self, works: Sequence[Work]) -> Iterator[Array]:
        """For each work in turn, each row's class. A work numbers the images from the group's first.

        The jobs of all the works are queued at once, so that no lane waits at the end of one.
        """
        network = self._plan.network
        pending = list(works)
        whole = network.whole(self._plan.layers)

        def run(job: tuple[Work, Route | None, range]) -> tuple[Array, int]:
            work, route, rows = job
            winners, contenders = route.run(rows) if route else np.zeros((2, len(rows)), int)
            for at in (doubtful := np.flatnonzero(contenders != 1)):
                keep = {x.tensor: work.keep(x, np.array([rows[at]]))[0] for x in work.layers}
                image = self.rows[work.images[rows[at]]]
                winners[at] = network.decide(whole, self._images, image, keep, work.fills)
            return winners, len(doubtful)

        while pending:
            routes = [self._plan.route(self._clean, work) for work in pending]
            jobs = [
                [(work, route, rows) for rows in _shares(route, len(work.images))]
                for work, route in zip(pending, routes, strict=True)
            ]
            results = across_lanes(network.device, run, itertools.chain(*jobs))
            try:
                for own, route in zip(jobs, routes, strict=True):
                    done = [next(results) for _ in own]
                    winners = np.concatenate([np.empty(0, int), *(x for x, _ in done)])
                    ties = sum(count for _, count in done)
                    self._tally["near_ties"] += ties
                    self._tally["multiply_adds"] += ties * network.cost + len(winners) * (
                        route.cost if route else 0
                    )
                    pending.pop(0)
                    yield winners
            except OutOfMemoryError:
                if not self._plan.shrink():
                    raise
            finally:
                results.close()


def _shares(route: Route | None, count: int) -> list[range]:
    return route.shares(count) if route and count else [range(row, row + 1) for row in range(count)]


def _shrinking(chain: Chain | None, attempt: Callable[[], Result]) -> Result:
    """When the device runs out of memory, halve the batches and try again."""
    while True:
        try:
            return attempt()
        except OutOfMemoryError:
            if chain is None or not chain.halve():
                raise
