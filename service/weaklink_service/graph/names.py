"""Short, readable names for layers. A quantized export's are those of the float model."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.exports import MARK
from weaklink_service.graph import operators
from weaklink_service.graph.edit import constant
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.tokens import is_transformer_like

LONGEST_NAME = 32
# A transformer's modules lie deeper.
LONGEST_NESTED_NAME = 64
ABBREVIATIONS = {"BatchNormalization": "bn", "DequantizeLinear": "dq", "QuantizeLinear": "q"}
OUTER_SCOPE = re.compile(r"(StatefulPartitionedCall|model|module|sequential|functional)(_\d+)*")
# What ONNX Runtime's quantizer adds to the name of a float tensor.
QUANTIZER_SUFFIX = re.compile(r"(_(Dequantize|Quantize)Linear_(Output|Input)|_quantized)$")


def float_name(tensor: str) -> str:
    """The tensor's name before the model was quantized."""
    return QUANTIZER_SUFFIX.sub("", tensor)


def before_export(flow: Flow, tensor: str) -> str:
    """For a layer that `repair` or `steer` turned down: its tensor before the nodes that they added."""
    while (node := flow.producers.get(tensor)) and flow.data_inputs(node)[0].startswith(MARK):
        tensor = flow.data_inputs(node)[0]
    return tensor


def short_names(
    flow: Flow, tensors: list[str], defaults: list[str], modules: Mapping[str, str]
) -> dict[str, str]:
    """The exporter's name without its clutter or, failing that, the operator and a count.

    Quantization makes several tensors of one. A default layer among them, or else the last, takes
    its name. If that is the very name of another of them, the other is left out: suppressing
    either does the same.
    """
    heirs = {float_name(tensor): tensor for tensor in [*tensors, *defaults]}
    inherited = {tensor: original for original, tensor in heirs.items()}
    ops = {
        tensor: float_operator(flow, tensor)
        if tensor in inherited
        else _spare_operator(flow, tensor)
        for tensor in tensors
    }
    wished = {
        x: modules.get(x) or ".".join(_scopes(float_name(x), ops[x])) if x in inherited else ""
        for x in tensors
    }
    longest = LONGEST_NESTED_NAME if is_transformer_like(flow) else LONGEST_NAME
    # Where several tensors share a scope, the last is the module's own output.
    owners = {name: tensor for tensor, name in wished.items()}
    if is_transformer_like(flow):
        # Its blocks often end by reshaping the sum that is their layer.
        owners |= {wished[tensor]: tensor for tensor in defaults}
    names: dict[str, str] = {}
    taken = set(tensors)
    seen = Counter[str]()
    for tensor in tensors:
        own_names = (tensor, inherited.get(tensor))
        op = ABBREVIATIONS.get(ops[tensor], ops[tensor].lower())
        name = wished[tensor] if owners[wished[tensor]] == tensor else f"{wished[tensor]}.{op}"
        seen[op] += 1
        readable = re.match(r"[A-Za-z][\w.\-]*$", name) and len(name) <= longest
        if not readable or (name in taken and name not in own_names):
            name = f"{op}{seen[op]}"
            while name in taken and name not in own_names:
                name += "_"
        names[tensor] = name
        taken.add(name)
    given_away = {name for tensor, name in names.items() if name != tensor}
    return {tensor: name for tensor, name in names.items() if tensor not in given_away}


def _spare_operator(flow: Flow, tensor: str) -> str:
    """For a tensor that only quantization made. It must not shift the count of a float operator."""
    op = str(flow.producers[before_export(flow, tensor)].op)
    return op if op in ABBREVIATIONS else f"q{op.removeprefix('QLinear')}"


def float_operator(flow: Flow, tensor: str) -> str:
    """The operator that made the tensor in the float model."""
    made = before_export(flow, tensor)
    if float_name(tensor) == tensor and flow.producers[made].op != "DequantizeLinear":
        return str(flow.producers[made].op)
    source = flow.producers.get(before_export(flow, flow.origin(made, operators.CONVERSIONS)))
    if source is None:
        return str(flow.producers[made].op)
    op = str(source.op).removeprefix("QLinear").replace("QGemm", "Gemm")
    if named := re.search(r"/(Clip|Relu)(_\d+)?_output_\d+$", float_name(tensor)):
        return named[1]
    return "Relu" if op in operators.LINEAR | {"Add"} and is_clamped(flow.producers[made]) else op


def is_clamped(node: gs.Node) -> bool:
    """Whether a node's zero point is at the bottom of its range: how a quantizer replaces a Relu."""
    point = constant(node.inputs[7 if node.op == "QLinearConv" else -1])
    if point is None or point.dtype.kind not in "iu":
        return False
    return bool((point == np.iinfo(point.dtype).min).all())


def _scopes(tensor: str, op: str) -> list[str]:
    """`/layer1/layer1.1/act2/Relu_output_0` gives `layer1.1` and `act2`."""
    path = re.sub(r"(:\d+|_[oO]utput_\d+|\.tmp_\d+)$", "", tensor.split(";")[0])
    parts = [part for part in path.split("/") if part]
    while len(parts) > 1 and OUTER_SCOPE.fullmatch(parts[0]):
        parts.pop(0)
    if len(parts) > 1 and re.fullmatch(rf"({op}|BiasAdd)\w*", parts[-1], re.IGNORECASE):
        parts.pop()
    inner = [*parts[1:], ""]
    return [
        part for part, below in zip(parts, inner, strict=False) if not below.startswith(f"{part}.")
    ]
