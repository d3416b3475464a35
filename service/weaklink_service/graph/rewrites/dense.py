"""Run a convolution that has one output position as a matrix product.

If the kernel covers the whole input, with no padding, then

    Conv(x, W) = flatten(x) flatten(W)'

A convolution reads all its weights again for every row. The product reads them once a batch.

Such convolutions mostly follow a mean over all positions, in a squeeze-and-excitation block. That
mean becomes the pool that it is, which ONNX Runtime runs without leaving its blocked layout.
"""

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.graph.cut import Segment, copy_for_any_batch
from weaklink_service.graph.edit import Emitter, constant
from weaklink_service.graph.flow import Flow


def dense(segment: Segment) -> gs.Graph | None:
    applies = any(_covers_its_input(segment.flow, node) for node in segment.nodes)
    return segment.graph(copy_as_dense) if applies else None


def copy_as_dense(emit: Emitter, flow: Flow, node: gs.Node) -> None:
    if _is_global_mean(flow, node):
        emit.tensors[node.outputs[0].name] = emit("GlobalAveragePool", emit.own(node.inputs[0]))
        return None
    if not _covers_its_input(flow, node):
        return copy_for_any_batch(emit, flow, node)
    x, weights, *bias = (tensor for tensor in node.inputs if tensor.name)
    matrix = weights.values.reshape(len(weights.values), -1)
    rows = emit.reshape(emit.own(x), -1, matrix.shape[1])
    offsets = bias[0].values if bias else np.zeros(len(matrix), matrix.dtype)
    product = emit("Gemm", rows, matrix, offsets, transB=1)
    emit.tensors[node.outputs[0].name] = emit.reshape(product, -1, *flow.shape(node.outputs[0])[1:])


def _is_global_mean(flow: Flow, node: gs.Node) -> bool:
    if node.op != "ReduceMean" or not flow.data_inputs(node):
        return False
    shape = flow.shape(node.inputs[0])
    axes = constant(node.inputs[1]) if len(node.inputs) > 1 else node.attrs.get("axes")
    is_spatial = axes is not None and len(shape) == 4 and {axis % 4 for axis in axes} == {2, 3}
    return is_spatial and flow.shape(node.outputs[0]) == (*shape[:2], 1, 1)


def _covers_its_input(flow: Flow, node: gs.Node) -> bool:
    return (
        node.op == "Conv"
        and flow.data_inputs(node) == [node.inputs[0].name]
        and flow.shape(node.inputs[0])[1:] == flow.shape(node.inputs[1])[1:]
        and set(flow.shape(node.outputs[0])[2:]) == {1}
        and not any(node.attrs.get("pads", ()))
        and node.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    )
