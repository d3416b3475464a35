"""Find how a tensor of a quantized model is stored, by reading the protobuf alone."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators

QUANTIZE = "QuantizeLinear"
DEQUANTIZE = "DequantizeLinear"
STORED_TYPES = ("int8", "uint8", "int16", "uint16")
# These give only values that they were given, or zero. So a tensor that was quantized before them
# still is after them.
KEEP_VALUES = operators.MOVES - {"Pad"} | operators.COPIES | {"MaxPool", "Relu"}
# Quantizing before one of these, as well as after it, changes no result.
KEEP_ORDER = KEEP_VALUES | {"Clip"}


@dataclass(frozen=True)
class Quantizer:
    """value = (stored - zero_point) * scale. Both are NumPy scalars, of the model's own types."""

    scale: np.floating[Any]
    zero_point: np.integer[Any]
    # Of the nodes that convert: ONNX Runtime has its own for 16 bits.
    domain: str = ""

    def stored(self, values: Array) -> Array:
        limits = np.iinfo(self.zero_point.dtype)
        steps = np.round(values / float(self.scale)) + int(self.zero_point)
        return np.asarray(steps.clip(limits.min, limits.max), self.zero_point.dtype)


class Quantizers:
    """A graph's QuantizeLinear and DequantizeLinear nodes, by the tensors that they govern."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._outputs = {output.name for output in graph.output}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._consumers = defaultdict[str, list[onnx.NodeProto]](list)
        for node in graph.node:
            for name in node.input:
                self._consumers[name].append(node)

    def before(self, tensor: str) -> Quantizer | None:
        """The quantizer whose values the tensor holds, if there is one."""
        node = self._producers.get(tensor)
        while node and node.op_type in KEEP_VALUES:
            node = self._producers.get(node.input[0])
        return self._read(node) if node and node.op_type in (QUANTIZE, DEQUANTIZE) else None

    def after(self, tensor: str) -> Quantizer | None:
        """The one quantizer that every use of a float tensor passes through, if there is one."""
        found: set[Quantizer | None] = {None} if tensor in self._outputs else set()
        for node in self._consumers[tensor]:
            if node.op_type == QUANTIZE:
                found.add(self._read(node))
            elif node.op_type in KEEP_ORDER:
                found.add(self.after(node.output[0]))
            elif node.op_type not in operators.SHAPE_READERS:
                found.add(None)
        return found.pop() if len(found) == 1 else None

    def _read(self, node: onnx.NodeProto) -> Quantizer | None:
        """None unless it has one fixed scale, and whole numbers: integer kernels take nothing else."""
        scale = self._constant(node.input[1])
        has_zero_point = len(node.input) > 2 and node.input[2]
        zero_point = self._constant(node.input[2]) if has_zero_point else np.zeros((), np.uint8)
        if scale is None or zero_point is None or scale.size != 1:
            return None
        if scale.dtype.kind != "f" or zero_point.dtype.name not in STORED_TYPES:
            return None
        return Quantizer(scale.flat[0], zero_point.flat[0], node.domain)

    def _constant(self, name: str) -> Array | None:
        """Exporters also write one as a node, perhaps behind an Identity or a Cast."""
        if name in self._initializers:
            return onnx.numpy_helper.to_array(self._initializers[name])
        if (node := self._producers.get(name)) is None:
            return None
        attributes = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            return onnx.numpy_helper.to_array(attributes["value"])
        if node.op_type == "Identity":
            return self._constant(node.input[0])
        if node.op_type == "Cast" and (values := self._constant(node.input[0])) is not None:
            return values.astype(onnx.helper.tensor_dtype_to_np_dtype(attributes["to"]))
        return None
