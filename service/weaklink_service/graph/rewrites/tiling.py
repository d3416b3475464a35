"""Choose how a convolution is cut into tiles, by an estimate of the time that each way takes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.rewrites import fourier, toom_cook
from weaklink_service.graph.window import window_of

# What moving one value costs, in multiply-adds of a plain convolution, and how much slower than
# those the products run.
MOVE_COST = 15
PRODUCT_COST = 1.2
# Beyond this, a transform of the whole axis would need too many copies of the weights.
LONGEST_AXIS = 40


@dataclass(frozen=True)
class Axis:
    """One spatial axis of a convolution: each tile's outputs are A ((G w) * (B x))."""

    a: Array
    g: Array
    b: Array
    # [B's columns, tiles]: the input position of each, or -1 for padding.
    reads: Array
    outputs: int

    @property
    def tile(self) -> int:
        return len(self.a)

    @property
    def cells(self) -> int:
        return len(self.g)

    @property
    def tiles(self) -> int:
        return int(self.reads.shape[1])


@dataclass(frozen=True)
class Tiling:
    down: Axis
    across: Axis
    inputs: int
    outputs: int

    @property
    def tiles(self) -> int:
        return self.down.tiles * self.across.tiles

    @property
    def products(self) -> int:
        return self.tiles * self.down.cells * self.across.cells * self.inputs * self.outputs

    def _passes(self) -> Iterator[tuple[int, int, int]]:
        """For each transform: the values that it reads and writes, and its multiply-adds."""
        for first, second, channels in (
            (self.down.b, self.across.b, self.inputs),
            (self.down.a, self.across.a, self.outputs),
        ):
            for matrix, others in ((first, second.shape[1]), (second, len(first))):
                if matrix.size > 1:
                    lines = others * self.tiles * channels
                    yield lines * matrix.shape[1], lines * len(matrix), lines * matrix.size

    @property
    def arithmetic(self) -> int:
        return self.products + sum(cost for _, _, cost in self._passes())

    @property
    def time(self) -> float:
        """In multiply-adds of a plain convolution."""
        gathered = self.down.reads.size * self.across.reads.size if self.tiles > 1 else 0
        pixels = self.down.outputs * self.across.outputs
        moves = self.inputs * (2 * pixels + 2 * gathered) + self.outputs * 5 * pixels
        transforms = sum(
            max(MOVE_COST * (read + wrote), 2 * cost) for read, wrote, cost in self._passes()
        )
        return PRODUCT_COST * self.products + MOVE_COST * moves + transforms


def best_tiling(flow: Flow, node: gs.Node) -> Tiling | None:
    """For a plain 2-D float32 convolution with a stride of 1 and more than one tap."""
    if node.op != "Conv" or flow.data_inputs(node) != [node.inputs[0].name]:
        return None
    weights = node.inputs[1].values
    attrs = node.attrs
    steps = {*attrs.get("strides", ()), *attrs.get("dilations", ()), attrs.get("group", 1)}
    if weights.ndim != 4 or weights.dtype != np.float32 or steps != {1} or weights[0, 0].size == 1:
        return None
    pairs = itertools.product(_ways(flow, node, 2), _ways(flow, node, 3))
    tilings = (Tiling(*pair, weights.shape[1], weights.shape[0]) for pair in pairs)
    return min(tilings, key=lambda tiling: tiling.time, default=None)


def _ways(flow: Flow, node: gs.Node, axis: int) -> Iterator[Axis]:
    size, taps, outputs = (flow.shape(x)[axis] for x in (*node.inputs[:2], node.outputs[0]))
    shapes = (flow.shape(x)[2:] for x in (node.inputs[0], node.outputs[0], node.inputs[1]))
    padding = int(window_of(node, *shapes).before[axis - 2])
    for tile in [1] if taps == 1 else [n - taps + 1 for n in toom_cook.POINTS if n > taps]:
        a, g, b = toom_cook.matrices(tile, taps)
        at = np.arange(len(b))[:, None] + tile * np.arange(math.ceil(outputs / tile)) - padding
        inside = (at >= 0) & (at < size)
        # What is padding in every tile need not be read at all.
        used = inside.any(axis=1)
        yield Axis(a[:outputs], g, b[:, used], np.where(inside, at, -1)[used], outputs)
    if taps > 3 and size <= LONGEST_AXIS:
        yield Axis(
            *fourier.matrices(size, outputs, taps, padding), np.arange(size)[:, None], outputs
        )
