"""Split the nodes that ONNX Runtime's optimiser fused, so that all else meets standard operators.

    FusedConv(x, w, b, z) = activation(Conv(x, w, b) + z)
    FusedGemm(a, b, c)    = activation(Gemm(a, b, c))
    QuickGelu(x)          = x * Sigmoid(x), where its alpha is 1
    BiasGelu(x, b)        = Gelu(x + b)

Each result keeps its name. The tensors within are named after it, and so alike on every load.
A node in any other form stays as it is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.defs
from onnx import helper, numpy_helper

from weaklink_service.graph import operators

RUNTIME_DOMAIN = "com.microsoft"
# The attributes that a FusedConv's `activation_params` stand for.
PARAMETERS = {"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)}
FIRST_WITH_BOUNDS_AS_INPUTS = 11

Nodes = list[onnx.NodeProto]


def unfuse(model: onnx.ModelProto) -> None:
    """In place."""
    graph = model.graph
    if not any(_is_fused(node) for node in graph.node):
        return
    nodes: Nodes = []
    for node in graph.node:
        parts = SPLITTERS[node.op_type](model, node) if _is_fused(node) else []
        nodes += parts or [node]
    del graph.node[:]
    graph.node.extend(nodes)


def _is_fused(node: onnx.NodeProto) -> bool:
    is_whole = len(node.input) >= 1 and len(node.output) == 1
    return node.domain == RUNTIME_DOMAIN and node.op_type in SPLITTERS and is_whole


def _fused_conv(model: onnx.ModelProto, node: onnx.NodeProto) -> Nodes:
    settings = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    activation = _activation(model, node)
    parameters = settings.get("activation_params", [])
    names = PARAMETERS.get(activation, ())
    if not activation or not isinstance(parameters, list) or len(parameters) != len(names):
        return []
    nodes = [_linear_part(node, "Conv")]
    if len(node.input) > 3 and node.input[3]:
        operands = [nodes[-1].output[0], node.input[3]]
        nodes.append(helper.make_node("Add", operands, [_within(node, "sum")]))
    operands = [nodes[-1].output[0]]
    attributes: dict[str, Any] = dict(zip(names, parameters, strict=True))
    if activation == "Clip" and _opset(model) >= FIRST_WITH_BOUNDS_AS_INPUTS:
        for name in names:
            bound = numpy_helper.from_array(np.array(attributes.pop(name), _dtype(model, node)))
            operands.append(_within(node, name))
            nodes.append(helper.make_node("Constant", [], operands[-1:], value=bound))
    return [*nodes, helper.make_node(activation, operands, node.output, **attributes)]


def _fused_gemm(model: onnx.ModelProto, node: onnx.NodeProto) -> Nodes:
    if not (activation := _activation(model, node)):
        return []
    gemm = _linear_part(node, "Gemm")
    last = helper.make_node(activation, gemm.output, node.output)
    for attribute in node.attribute:
        if attribute.name.startswith("activation_"):
            last.attribute.append(attribute)
            last.attribute[-1].name = attribute.name.removeprefix("activation_")
    return [gemm, last]


def _quick_gelu(model: onnx.ModelProto, node: onnx.NodeProto) -> Nodes:
    if not any(x.name == "alpha" and x.f == 1 for x in node.attribute):
        return []
    gate = _within(node, "gate")
    return [
        helper.make_node("Sigmoid", node.input, [gate]),
        helper.make_node("Mul", [node.input[0], gate], node.output),
    ]


def _bias_gelu(model: onnx.ModelProto, node: onnx.NodeProto) -> Nodes:
    biased = _within(node, "sum")
    return [
        helper.make_node("Add", node.input, [biased]),
        helper.make_node("Gelu", [biased], node.output, domain=RUNTIME_DOMAIN),
    ]


SPLITTERS: dict[str, Callable[[onnx.ModelProto, onnx.NodeProto], Nodes]] = {
    "FusedConv": _fused_conv,
    "FusedGemm": _fused_gemm,
    "QuickGelu": _quick_gelu,
    "BiasGelu": _bias_gelu,
}


def _linear_part(node: onnx.NodeProto, op: str) -> onnx.NodeProto:
    linear = helper.make_node(op, node.input[:3], [_within(node, op.lower())])
    linear.attribute.extend(x for x in node.attribute if not x.name.startswith("activation"))
    return linear


def _activation(model: onnx.ModelProto, node: onnx.NodeProto) -> str:
    """The fused activation's operator. Empty unless the model's opset has it."""
    name = next((x.s for x in node.attribute if x.name == "activation"), b"")
    op = name.decode(errors="replace")
    return op if op in operators.ACTIVATIONS and onnx.defs.has(op, _opset(model)) else ""


def _within(node: onnx.NodeProto, part: str) -> str:
    return f"{node.output[0]}.{part}"


def _opset(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def _dtype(model: onnx.ModelProto, conv: onnx.NodeProto) -> np.dtype[Any]:
    """The type that a convolution works in, as its weights show it."""
    types = (x.data_type for x in model.graph.initializer if x.name in conv.input[1:2])
    return helper.tensor_dtype_to_np_dtype(next(types, onnx.TensorProto.FLOAT))
