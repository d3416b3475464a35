"""Convolve by Winograd's minimal filtering, written as matrix products.

Cut the output into tiles. With the one-dimensional matrices of `toom_cook` or `fourier`, each tile is

    Y_k = A (sum over c of (G W_kc G') * (B X_c B')) A'

For each cell of a transformed tile, the sum over channels is one matrix product across all tiles
of all rows. A 7x7 tile of a 3x3 convolution takes 81 multiplications in place of 441. The
transforms cost passes over memory, so it pays only where there are many channels.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.cut import Copier, Segment
from weaklink_service.graph.edit import Emitter, constant
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.operators import ACTIVATIONS
from weaklink_service.graph.rewrites.pixel_major import PixelMajor
from weaklink_service.graph.rewrites.tiling import Tiling, best_tiling

# A convolution is rewritten if that is expected to take less than this share of its time.
WORTHWHILE = 0.8
# Weights are transformed in float64, this many at a time.
WEIGHT_BLOCK = 2048


@dataclass(frozen=True)
class Winograd:
    graph: gs.Graph
    # Multiply-adds for one row, the transforms included.
    cost: int
    # The fewest tiles that any of its convolutions has in one row.
    tiles: int


def winograd(segment: Segment, copy: Copier, worthwhile: float = WORTHWHILE) -> Winograd | None:
    """`copy` handles the nodes that this rewrite leaves alone."""
    flow = segment.flow
    tilings = _worthwhile_tilings(segment, worthwhile)
    if not tilings or flow.quantized:
        return None
    emit = segment.emitter()
    cost = flow.cost([x for x in segment.nodes if id(x) not in tilings])
    moved: dict[str, PixelMajor] = {}
    only_moved: set[str] = set()

    def pixel_major(tensor: gs.Tensor) -> PixelMajor:
        if tensor.name not in moved:
            moved[tensor.name] = PixelMajor.of(emit, emit.own(tensor), flow.shape(tensor))
        return moved[tensor.name]

    def restore(names: list[str]) -> None:
        for name in sorted(only_moved.intersection(names)):
            emit.tensors[name] = moved[name].to_channels_first(emit)
            only_moved.remove(name)

    for node in segment.nodes:
        inputs = flow.data_inputs(node)
        if id(node) in tilings:
            made = _convolve(emit, node, pixel_major(node.inputs[0]), tilings[id(node)])
            cost += tilings[id(node)].arithmetic
        elif only_moved.intersection(inputs) and _is_pointwise(flow, node):
            made = _pointwise(
                emit, node, {x.name: pixel_major(x) for x in node.inputs if x.name in inputs}
            )
        else:
            restore(inputs)
            copy(emit, flow, node)
            continue
        moved[node.outputs[0].name] = made
        only_moved.add(node.outputs[0].name)
    restore(list(segment.outputs))
    graph = emit.finish(emit.tensors[name] for name in segment.outputs)
    return Winograd(graph, cost, min(tiling.tiles for tiling in tilings.values()))


def time_saved(segment: Segment) -> float:
    """What the rewrite is expected to save on one row, in multiply-adds of a plain convolution."""
    tilings = _worthwhile_tilings(segment, WORTHWHILE)
    rewritten = [node for node in segment.nodes if id(node) in tilings]
    return segment.flow.cost(rewritten) - sum(tiling.time for tiling in tilings.values())


def _worthwhile_tilings(segment: Segment, worthwhile: float) -> dict[int, Tiling]:
    """By the id of each convolution."""
    flow = segment.flow
    return {
        id(node): tiling
        for node in segment.nodes
        if (tiling := best_tiling(flow, node)) and tiling.time < worthwhile * flow.cost([node])
    }


def _convolve(emit: Emitter, node: gs.Node, x: PixelMajor, tiling: Tiling) -> PixelMajor:
    down = tiling.down
    across = tiling.across
    inputs = tiling.inputs
    outputs = tiling.outputs
    taps = node.inputs[1].values.transpose(2, 3, 1, 0).reshape(-1, inputs * outputs)
    taps = taps.astype(np.float64, order="C")
    mixes = np.kron(down.g, across.g)
    weights = np.empty((len(mixes), inputs * outputs), np.float32)
    for start in range(0, inputs * outputs, WEIGHT_BLOCK):
        weights[:, start : start + WEIGHT_BLOCK] = mixes @ taps[:, start : start + WEIGHT_BLOCK]

    cells = _transform(emit, down.b, across.b, _tiles(emit, x, tiling))
    cells = emit.reshape(cells, len(weights), -1, inputs)
    products = emit("MatMul", cells, weights.reshape(-1, inputs, outputs))
    result = _transform(emit, down.a, across.a, products)
    if len(node.inputs) > 2 and node.inputs[2].name:
        result = emit("Add", emit.reshape(result, -1, outputs), node.inputs[2].values)

    # The lines are in the order [place down, place across, tile down, tile across].
    lines = np.arange(down.tile * across.tile * tiling.tiles)
    where = lines.reshape(down.tile, across.tile, down.tiles, across.tiles).transpose(2, 0, 3, 1)
    where = where.reshape(down.tiles * down.tile, -1)[: down.outputs, : across.outputs]
    return PixelMajor(result, outputs, len(lines), where)


def _transform(emit: Emitter, first: Array, second: Array, x: gs.Tensor) -> gs.Tensor:
    """Apply the matrices to the leading axes of [first's columns, second's columns, the rest]."""
    for matrix, leading in ((first, ()), (second, (len(first),))):
        if not np.array_equal(matrix, [[1]]):
            x = emit(
                "MatMul", matrix.astype(np.float32), emit.reshape(x, *leading, matrix.shape[1], -1)
            )
    return x


def _tiles(emit: Emitter, x: PixelMajor, tiling: Tiling) -> gs.Tensor:
    """Overlapping tiles, as lines [place down, place across, tile down, tile across]."""
    # Position -1 reads the last row or column, which points at an added line of zeros.
    where = np.pad(x.where, (0, 1), constant_values=x.lines)
    picks = where[
        tiling.down.reads[:, None, :, None], tiling.across.reads[None, :, None, :]
    ].reshape(-1)
    lines = x.as_lines(emit)
    if x.lines in picks:
        zeros = emit("Mul", emit("Gather", lines, x.where[:1, 0]), np.float32(0))
        lines = emit("Concat", lines, zeros, axis=0)
    return lines if np.array_equal(picks, np.arange(x.lines)) else emit("Gather", lines, picks)


def _is_pointwise(flow: Flow, node: gs.Node) -> bool:
    """Whether the node treats every pixel alike, and so can stay pixel-major."""
    if (
        node.op not in ACTIVATIONS | {"Add", "Sub", "Mul", "BatchNormalization"}
        or len(node.outputs) > 1
    ):
        return False
    shape = flow.shape(node.outputs[0])

    def fits(tensor: gs.Tensor) -> bool:
        if (values := constant(tensor)) is None:
            return not tensor.name or flow.shape(tensor) == shape
        per_channel = (
            [(shape[1],)]
            if node.op == "BatchNormalization"
            else [(shape[1], 1, 1), (1, shape[1], 1, 1)]
        )
        return values.size == 1 or values.shape in per_channel

    return len(shape) == 4 and all(map(fits, node.inputs))


def _pointwise(emit: Emitter, node: gs.Node, inputs: dict[str, PixelMajor]) -> PixelMajor:
    lead = max(inputs.values(), key=lambda x: not x.in_order)

    def operand(tensor: gs.Tensor) -> object:
        if tensor.name in inputs:
            return emit.reshape(inputs[tensor.name].laid_out_as(emit, lead), -1, lead.channels)
        values = constant(tensor)
        return emit.own(tensor) if values is None or values.ndim < 2 else values.reshape(-1)

    if node.op == "BatchNormalization":
        scale, bias, mean, variance = (tensor.values for tensor in node.inputs[1:])
        factor = scale / np.sqrt(variance + np.float32(node.attrs.get("epsilon", 1e-5)))
        result = emit("Add", emit("Mul", operand(node.inputs[0]), factor), bias - mean * factor)
    else:
        result = emit(node.op, *map(operand, node.inputs), **node.attrs)
    return dataclasses.replace(lead, tensor=result)
