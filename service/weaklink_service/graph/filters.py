"""Read the filter behind each channel of a layer."""

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.edit import constant, needed_for
from weaklink_service.graph.flow import data_tensors

KEEP_CHANNELS = (
    operators.ACTIVATIONS | operators.CONVERSIONS | operators.POOLS | {"Transpose", "Pad", "Resize"}
) - operators.REDUCTIONS
NORMALISATIONS = frozenset({"BatchNormalization", "InstanceNormalization", "LayerNormalization"})


def filters(graph: gs.Graph, tensor: str, channels: int) -> Array | None:
    """[channels, weights], with any scale after the filter folded in. None if there is none.

    That is so after a concatenation or a shuffle, and for grouped convolutions, whose filters
    read different inputs and so cannot be compared.
    """
    data = data_tensors(graph)
    current = graph.tensors()[tensor]
    scale = np.ones(1)

    def depth(branch: gs.Tensor) -> int:
        return sum(node.op in operators.LINEAR for node in needed_for(graph.nodes, [branch.name]))

    while current.inputs:
        (node,) = current.inputs
        branches = [x for x in node.inputs if x.name in data]
        if node.op in operators.LINEAR:
            rows = _rows(node)
            fits = rows is not None and len(rows) == channels and scale.size in (1, channels)
            return (
                rows * np.sign(scale).astype(np.float32)[:, None]
                if fits and rows is not None
                else None
            )
        if node.op in NORMALISATIONS or (node.op == "Mul" and len(branches) == 1):
            factor = _values(next(x for x in node.inputs if x.name not in data))
            if factor is None or factor.size not in (1, channels):
                return None
            scale = scale * factor.reshape(-1)
        elif node.op not in KEEP_CHANNELS | {"Add", "Mul"}:
            return None
        # A residual sum follows its main branch, and a gate the tensor that it gates.
        current = (max if node.op == "Add" else min)(branches, key=depth)
    return None


def _values(tensor: gs.Tensor) -> Array | None:
    if not tensor.inputs:
        return constant(tensor)
    (node,) = tensor.inputs
    if node.op == "Constant" and "value" in node.attrs:
        return constant(node.attrs["value"])
    return _values(node.inputs[0]) if node.op in ("Identity", "Cast") else None


def _rows(node: gs.Node) -> Array | None:
    known = (
        node.op in ("Conv", "ConvTranspose", "Gemm", "MatMul") and node.attrs.get("group", 1) == 1
    )
    if not known or (weights := _values(node.inputs[1])) is None or weights.ndim < 2:
        return None
    outputs_first = node.op == "Conv" or node.attrs.get("transB")
    weights = weights if outputs_first else weights.swapaxes(0, 1)
    return weights.reshape(len(weights), -1).astype(np.float32)
