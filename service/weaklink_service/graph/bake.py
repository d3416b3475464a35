"""Make interventions permanent. The protobuf is edited in place, so that all else stays as it was.

A runtime gives a quantized model's operator an integer kernel only if DequantizeLinear nodes feed it
and a QuantizeLinear follows it. A plain Mul among them would send a convolution back to float. So in
such a model the mask is written as quantized operators too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from weaklink_proto.exports import MARK
from weaklink_proto.tensors import Array
from weaklink_service.graph.intervention import (
    Intervention,
    working_dtype,
)
from weaklink_service.graph.one_file import in_one_file
from weaklink_service.graph.quantizers import DEQUANTIZE, QUANTIZE, Quantizer, Quantizers

# Gains are whole hundredths, so this scale stores them exactly, signed or not.
GAIN_SCALE = 0.01


def bake(parts: Mapping[str, Path], interventions: Sequence[Intervention]) -> onnx.ModelProto:
    """Write the interventions into the model, which keeps its inputs, outputs and metadata."""
    masks = {mask.layer.tensor: mask for mask in interventions}
    model = in_one_file(parts, masks)
    quantizers = Quantizers(model.graph)
    # All are found first, since each mask changes the graph.
    found = {name: quantizers.before(name) or quantizers.after(name) for name in masks}
    for name, mask in masks.items():
        index, producer = next((i, x) for i, x in enumerate(model.graph.node) if name in x.output)
        # The count keeps names apart when a steered model is steered again.
        whole = f"{MARK}_{len(model.graph.node)}"
        producer.output[list(producer.output).index(name)] = whole
        writer = _MaskWriter(whole)
        if mask.layer.spec.dtype.kind == "f":
            writer.mask_floats(mask, found[name])
        else:
            writer.mask_integers(mask, found[name])
        writer.nodes[-1].output[0] = name
        for offset, node in enumerate(writer.nodes, 1):
            model.graph.node.insert(index + offset, node)
    return model


class _MaskWriter:
    """Makes the nodes that apply one mask to `source`. The last node gives the result."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.nodes: list[onnx.NodeProto] = []

    def mask_floats(self, mask: Intervention, quantizer: Quantizer | None) -> None:
        if quantizer is None:
            self._in_floats(self._source, mask)
            return
        stored = self._convert(QUANTIZE, self._source, quantizer)
        self._convert(DEQUANTIZE, self._in_integers(stored, mask, quantizer), quantizer)

    def mask_integers(self, mask: Intervention, quantizer: Quantizer | None) -> None:
        """The mask's fill is in stored values."""
        dtype = mask.layer.spec.dtype
        if quantizer is None and dtype.itemsize == 1:
            # Between QLinear operators, the stored values can stand for themselves.
            quantizer = Quantizer(np.float32(1), dtype.type(0))
        if quantizer is None:
            values = self._add("Cast", self._source, to=onnx.TensorProto.FLOAT)
            masked = self._in_floats(values, replace(mask, fill=mask.fill.round()))
            self._add("Cast", masked, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
            return
        steps = mask.fill - int(quantizer.zero_point) * (1 - mask.keep)
        self._in_integers(self._source, replace(mask, fill=steps * quantizer.scale), quantizer)

    def _in_floats(self, values: str, mask: Intervention) -> str:
        dtype = working_dtype(mask.layer)
        values = self._add("Mul", values, self._constant(mask.keep.astype(dtype)))
        if mask.fill.any():
            values = self._add("Add", values, self._constant(mask.fill.astype(dtype)))
        return values

    def _in_integers(self, stored: str, mask: Intervention, quantizer: Quantizer) -> str:
        def apply(op: str, stored: str, operand: Array, operand_quantizer: Quantizer) -> str:
            constant = self._constant(operand_quantizer.stored(operand))
            first = self._convert(DEQUANTIZE, stored, quantizer)
            second = self._convert(DEQUANTIZE, constant, operand_quantizer)
            return self._convert(QUANTIZE, self._add(op, first, second), quantizer)

        gain_quantizer = Quantizer(
            quantizer.scale.dtype.type(GAIN_SCALE),
            quantizer.zero_point.dtype.type(0),
            quantizer.domain,
        )
        stored = apply("Mul", stored, mask.keep, gain_quantizer)
        return apply("Add", stored, mask.fill, quantizer) if mask.fill.any() else stored

    def _convert(self, op: str, tensor: str, quantizer: Quantizer) -> str:
        scale = self._constant(np.asarray(quantizer.scale))
        zero_point = self._constant(np.asarray(quantizer.zero_point))
        return self._add(op, tensor, scale, zero_point, domain=quantizer.domain)

    def _constant(self, values: Array) -> str:
        # A node, because an initializer would have to be listed as an input in IR 3.
        return self._add("Constant", value=onnx.numpy_helper.from_array(values))

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._source}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name
