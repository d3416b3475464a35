"""Work out an integer convolution in float32, without changing a bit of its result.

ONNX Runtime's ConvInteger is several times slower than its Conv. float32 holds every integer up to
2**24, so while no partial sum can pass that, the order of the sums does not matter:

    ConvInteger(x, w, x_zero, w_zero) = int32(Conv(float(x) - float(x_zero), float(w - w_zero)))
"""

from collections.abc import Container, Mapping

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import Emitter, constant
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.tail import Compile

LARGEST_EXACT = 2**24
# An 8-bit value lies at most this far from its zero point.
LARGEST_STEP = 255


def exact_in_float(flow: Flow, probed: Mapping[str, Array], compile_graph: Compile) -> set[str]:
    """Name the outputs of the integer convolutions that float32 reproduces.

    Each is also tried on the probe's values, since some processors saturate the integer sums.
    """
    exact = set()
    for node in flow.nodes:
        if node.op != "ConvInteger" or not _fits(node):
            continue
        emit = Emitter(flow.graph)
        inputs = list(dict.fromkeys(flow.data_inputs(node)))
        for name in inputs:
            emit.input(probed[name].dtype, probed[name].shape, name)
        output = node.outputs[0].name
        run = compile_graph(emit.finish([_in_float(emit, node)]))
        if np.array_equal(run(*(probed[name] for name in inputs))[0], probed[output]):
            exact.add(output)
    return exact


def with_float_sums(graph: gs.Graph, outputs: Container[str]) -> gs.Graph:
    """Copy a graph, with the integer convolutions that make these outputs in float32."""
    emit = Emitter(graph)
    for tensor in graph.inputs:
        emit.input(tensor.dtype, [], tensor.name).shape = tensor.shape
    for node in graph.nodes:
        output = node.outputs[0].name
        if node.op == "ConvInteger" and output in outputs and _fits(node):
            emit.tensors[output] = _in_float(emit, node)
            emit.tensors[output].name = output
        else:
            emit.copy(node)
    return emit.finish(emit.own(tensor) for tensor in graph.outputs)


def _centred_weights(node: gs.Node) -> Array | None:
    """Give the weights less their zero point, as float32, or None if either is computed."""
    weights = constant(node.inputs[1])
    has_zero = len(node.inputs) > 3 and node.inputs[3].name
    zero = constant(node.inputs[3]) if has_zero else np.zeros(1)
    if weights is None or zero is None:
        return None
    return np.subtract(weights, zero.reshape(-1, *[1] * (weights.ndim - 1)), dtype=np.float32)


def _fits(node: gs.Node) -> bool:
    """Say whether no input at all could take a sum past the integers that float32 holds."""
    if (weights := _centred_weights(node)) is None:
        return False
    sums = np.abs(weights).reshape(len(weights), -1).sum(axis=1, dtype=np.float64)
    return bool(sums.max() * LARGEST_STEP <= LARGEST_EXACT)


def _in_float(emit: Emitter, node: gs.Node) -> gs.Variable:
    x = emit.cast(emit.own(node.inputs[0]), np.float32)
    if len(node.inputs) > 2 and node.inputs[2].name:
        x = emit("Sub", x, emit.cast(emit.own(node.inputs[2]), np.float32))
    return emit.cast(emit("Conv", x, _centred_weights(node), **node.attrs), np.int32)
