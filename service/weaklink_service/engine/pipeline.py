"""Stream rows through a chain of sessions, each at its own batch size, without leaving the device.

Early segments have large activations and want small batches; late ones have large weights and
want large batches. Each step pulls as many rows as it needs from the step before it.
"""

import itertools
import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.runtime import Device, Session, View, allocate, on_host
from weaklink_service.graph.program import Spec


@dataclass(frozen=True)
class Step:
    session: Session
    outputs: tuple[Spec, ...]
    # The batch size: a power of two.
    rows: int
    # Multiply-adds for one row.
    cost: int = 0

    def halved(self) -> "Step":
        return replace(self, rows=max(self.rows // 2, 1))


@dataclass(frozen=True)
class Stage:
    """A step in a pipeline. Its inputs are the previous step's outputs, `stored`, then `feed`'s."""

    step: Step
    stored: Sequence[View] = ()
    # From the numbers of the rows in a batch to host arrays.
    feed: Callable[[Array], Sequence[Array]] = lambda rows: ()


class Scratch(threading.local):
    """Device memory that each thread reuses from batch to batch."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: dict[tuple[int, int], View] = {}

    def take(self, slot: int, specs: Sequence[Spec], rows: int) -> list[View]:
        views = []
        for index, spec in enumerate(specs):
            key = (slot, index)
            size = max(rows * spec.row_bytes, 1)
            if key not in self._blocks or self._blocks[key].size < size:
                self._blocks.pop(key, None)
                self._blocks[key] = allocate(self._device, Spec((size,), np.dtype(np.uint8)))
            views.append(self._blocks[key].holding(Spec((rows, *spec.shape[1:]), spec.dtype)))
        return views


class Pipeline:
    def __init__(self, stages: Sequence[Stage], device: Device, scratch: Scratch) -> None:
        self._stages = stages
        self._device = device
        self._scratch = scratch
        self._spans = list(itertools.accumulate((stage.step.rows for stage in stages), max))

    @property
    def cost(self) -> int:
        return sum(stage.step.cost for stage in self._stages)

    def shares(self, count: int) -> list[range]:
        """Split the rows into jobs that keep every lane busy to the end."""
        span = self._spans[-1]
        lanes = self._device.lanes
        jobs = math.ceil(count / (span * lanes)) * lanes
        size = span if self._device.fixed_shapes else math.ceil(count / jobs)
        return [range(start, min(start + size, count)) for start in range(0, count, size)]

    def run(self, rows: range) -> list[Array]:
        """The last step's outputs, on the host."""
        last = len(self._stages) - 1
        room = self._room(last, len(rows))
        results = [np.empty((room, *x.shape[1:]), x.dtype) for x in self._stages[last].step.outputs]
        self._fill(last, rows, [on_host(result) for result in results])
        return [result[: len(rows)] for result in results]

    def _room(self, index: int, count: int) -> int:
        """The rows that this many need, when the last batch of each step is padded."""
        whole_spans, rest = divmod(count, self._spans[index])
        return whole_spans * self._spans[index] + self._padded(rest)

    def _padded(self, rows: int) -> int:
        """To a power of two, where each new shape costs a new plan."""
        return 1 << (rows - 1).bit_length() if rows and self._device.fixed_shapes else rows

    def _fill(self, index: int, rows: range, targets: list[View]) -> None:
        stage = self._stages[index]
        span = self._spans[index]
        for pulled_at in range(0, len(rows), span):
            pulled = rows[pulled_at : pulled_at + span]
            sources: list[View] = []
            if index:
                # Slots count from the end, where the pipelines of all layers coincide.
                slot = len(self._stages) - index
                specs = self._stages[index - 1].step.outputs
                sources = self._scratch.take(slot, specs, self._room(index, len(pulled)))
                self._fill(index - 1, pulled, sources)
            for at in range(0, len(pulled), stage.step.rows):
                count = min(stage.step.rows, self._padded(len(pulled) - at))
                numbers = np.minimum(pulled[at] + np.arange(count), pulled[-1])
                inputs = [view.rows(at, count) for view in sources]
                inputs += [*stage.stored, *map(on_host, stage.feed(numbers))]
                outputs = [view.rows(pulled_at + at, count) for view in targets]
                stage.step.session.run_into(inputs, outputs)
