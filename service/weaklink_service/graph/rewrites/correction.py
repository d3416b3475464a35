"""Correct a layer's first linear consumers instead of running them.

Pools P act on each channel alone, and a convolution or dense layer f is a sum over channels.
So, with channel c of x replaced by the value v,

    f(P(x')) = f(P(x)) - f_c(P(x_c) - P(v))

where f_c uses only the weights that read channel c, and f(P(x)) is known from the clean run.
That is one channel's share of f's arithmetic.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.cut import Segment
from weaklink_service.graph.edit import Emitter, constant, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.layers import Layer

POOLS = frozenset({"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"})
REARRANGING = operators.RESHAPES | operators.COPIES | {"Transpose"}


@dataclass(frozen=True)
class Consumer:
    """A linear node, reached from the layer through pools and then rearrangements."""

    node: gs.Node
    pools: tuple[gs.Node, ...]
    rearrangements: tuple[gs.Node, ...]

    @property
    def path(self) -> tuple[gs.Node, ...]:
        return (*self.pools, *self.rearrangements, self.node)


def first_consumers(
    flow: Flow, layer: Layer, chosen: Sequence[Layer], ends: Sequence[str]
) -> list[Consumer]:
    """Empty where the rewrite does not apply, or another chosen layer lies on the way."""
    if layer.spec.dtype != np.float32 or layer.axis != 1 or flow.quantized:
        return []
    useful = {id(node) for node in flow.leading_to(*ends)}
    found = [x for x in _search(flow, layer.tensor, (), ()) if id(x.node) in useful]
    passed = {name for consumer in found for node in consumer.path for name in writes(node)}
    return [] if passed.intersection(other.tensor for other in chosen) else found


def _search(
    flow: Flow, tensor: str, pools: tuple[gs.Node, ...], moves: tuple[gs.Node, ...]
) -> Iterator[Consumer]:
    rank = len(flow.specs[tensor].shape)
    for node in flow.consumers[tensor]:
        if flow.data_inputs(node) != [tensor] or node.inputs[0].name != tensor:
            continue
        output = node.outputs[0].name
        if node.op == "Conv" and not moves and node.attrs.get("group", 1) == 1:
            yield Consumer(node, pools, moves)
        elif node.op in ("Gemm", "MatMul") and rank == 2 and not node.attrs.get("transA"):
            if len(node.inputs[1].shape) == 2:
                yield Consumer(node, pools, moves)
        elif node.op in POOLS and not moves and len(node.outputs) == 1 and _is_spatial(node, rank):
            yield from _search(flow, output, (*pools, node), moves)
        elif node.op in REARRANGING and flow.specs[output].shape[:1] == (flow.batch,):
            yield from _search(flow, output, pools, (*moves, node))


def _is_spatial(pool: gs.Node, rank: int) -> bool:
    if pool.op != "ReduceMean":
        return True
    axes = constant(pool.inputs[1]) if len(pool.inputs) > 1 else pool.attrs.get("axes")
    return axes is not None and len(axes) > 0 and all(axis % rank > 1 for axis in axes)


def correction(segment: Segment, layer: Layer, consumers: Sequence[Consumer]) -> gs.Graph | None:
    """The segment's outputs with one channel suppressed in each row.

    Inputs: the segment's clean inputs, its clean outputs, then `image`, `channel` and `value`,
    each [rows].
    """
    flow = segment.flow
    emit = segment.emitter()
    specs = {name: flow.specs[name] for name in segment.outputs}
    clean = {name: emit.input(x.dtype, ["given", *x.shape[1:]]) for name, x in specs.items()}
    image = emit.input(np.int64, ["rows"])
    channel = emit.input(np.int64, ["rows"])
    value = emit.input(np.float32, ["rows"])

    size = layer.spec.shape[2:]
    planes = emit.reshape(emit.tensors[layer.tensor], -1, 1, *size)
    own = emit("Gather", planes, emit("Add", emit("Mul", image, np.int64(layer.channels)), channel))

    # P(v) = v P(1), and P(1) is a constant.
    pooled = {layer.tensor: (own, emit.constant(np.ones((1, 1, *size), np.float32)))}
    for pool in {id(pool): pool for consumer in consumers for pool in consumer.pools}.values():
        first, second = (_pool(emit, pool, x) for x in pooled[pool.inputs[0].name])
        pooled[pool.outputs[0].name] = (first, second)
    # What the channel loses at the layer and after each pool: [rows, 1, ...].
    lost = {}
    for name, (plane, ones) in pooled.items():
        level = emit.reshape(value, -1, *(1 for _ in flow.specs[name].shape[1:]))
        lost[name] = emit("Sub", plane, emit("Mul", level, ones))

    changes = {}
    for name in lost.keys() & set(segment.outputs):
        chosen = emit(
            "Equal",
            emit.cast(emit.reshape(channel, -1, 1), np.int32),
            np.arange(layer.channels, dtype=np.int32),
        )
        shape = (-1, layer.channels, *(1 for _ in specs[name].shape[2:]))
        changes[name] = emit("Mul", emit.reshape(emit.cast(chosen, np.float32), *shape), lost[name])
    for consumer in consumers:
        source = consumer.pools[-1].outputs[0].name if consumer.pools else layer.tensor
        share = _convolved if consumer.node.op == "Conv" else _multiplied
        output = consumer.node.outputs[0]
        change = share(emit, flow, consumer, lost[source], channel)
        changes[output.name] = emit.reshape(change, -1, *flow.shape(output)[1:])
    if not set(segment.outputs) <= {*changes, *segment.inputs}:
        return None
    rows = {name: emit("Gather", tensor, image) for name, tensor in clean.items()}
    return emit.finish(
        emit("Sub", x, changes[name]) if name in changes else x for name, x in rows.items()
    )


def _pool(emit: Emitter, pool: gs.Node, x: gs.Tensor) -> gs.Tensor:
    return emit(pool.op, x, *map(emit.own, pool.inputs[1:]), **pool.attrs)


def _convolved(
    emit: Emitter, flow: Flow, consumer: Consumer, lost: gs.Tensor, channel: gs.Tensor
) -> gs.Tensor:
    """Each row's own kernels [outputs, taps] times its patches [taps, positions]."""
    weights = consumer.node.inputs[1].values
    outputs, channels, *kernel = weights.shape
    taps = math.prod(kernel)
    picker = np.eye(taps, dtype=np.float32).reshape(taps, 1, *kernel)
    patches = emit.reshape(emit("Conv", lost, picker, **consumer.node.attrs), 0, taps, -1)
    kernels = emit("Gather", weights.reshape(outputs, channels, taps).swapaxes(0, 1), channel)
    return emit("MatMul" if taps > 1 else "Mul", kernels, patches)


def _multiplied(
    emit: Emitter, flow: Flow, consumer: Consumer, lost: gs.Tensor, channel: gs.Tensor
) -> gs.Tensor:
    """Each row's values [1, positions] times the weights that read them [positions, outputs]."""
    node = consumer.node
    shape = flow.shape((consumer.rearrangements or (node,))[0].inputs[0])
    # Follow every element's number through the rearrangements, to find where each one lands.
    numbers: Array = np.arange(math.prod(shape)).reshape(shape)
    for move in consumer.rearrangements:
        if move.op == "Transpose":
            numbers = numbers.transpose(move.attrs.get("perm"))
        numbers = numbers.reshape(flow.shape(move.outputs[0]))
    weights = node.inputs[1].values.T if node.attrs.get("transB") else node.inputs[1].values
    weights = weights[np.argsort(numbers[0])].reshape(shape[1], -1, weights.shape[1])
    scaled = emit("Mul", emit.reshape(lost, 0, 1, -1), np.float32(node.attrs.get("alpha", 1)))
    return emit(
        "MatMul" if weights.shape[1] > 1 else "Mul", scaled, emit("Gather", weights, channel)
    )
