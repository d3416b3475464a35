"""Read a layer's weights in one layout, however either file stores them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.wiring import Wiring, attributes
from weaklink_service.graph import operators
from weaklink_service.graph.quantizers import DEQUANTIZE

WEIGHTED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


@dataclass(frozen=True)
class WeightedNode:
    """A convolution or a dense layer, with its weights as floats."""

    node: NodeProto
    weights: Array
    # The node that gives the weights, if they are stored as integers or as float16.
    decoder: NodeProto | None

    @property
    def channel_axis(self) -> int:
        """Say which axis of the weights counts the output's channels."""
        op = self.node.op_type
        return 0 if op == "Conv" or attributes(self.node).get("transB") else 1

    @property
    def filters(self) -> Array:
        """Give the weights with the output's channels first."""
        return np.moveaxis(self.weights, self.channel_axis, 0)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.node.op_type == "Conv" and self.weights.shape[1] == 1)

    @property
    def bias_name(self) -> str:
        return "".join(self.node.input[2:3])


def weighted_node(wiring: Wiring, nodes: Sequence[NodeProto]) -> WeightedNode | None:
    """Find the one node among these that has weights, if there is just one."""
    weighted = [node for node in nodes if node.op_type in WEIGHTED]
    if len(weighted) != 1:
        return None
    (node,) = weighted
    weights = wiring.constant(node.input[1])
    if weights is None or weights.ndim < 2 or (node.op_type == "MatMul" and weights.ndim > 2):
        return None
    decoder = wiring.producers.get(node.input[1])
    is_decoded = decoder is not None and decoder.op_type in (DEQUANTIZE, "Cast")
    return WeightedNode(node, weights, decoder if is_decoded else None)


def settings_differ(original: NodeProto, node: NodeProto) -> bool:
    """Tell whether two convolutions differ in their padding, strides or the like."""
    if not original.op_type == node.op_type == "Conv":
        return False
    before, after = attributes(original), attributes(node)
    return any(before[name] != after[name] for name in before.keys() & after.keys())


@dataclass(frozen=True)
class Filters:
    """A layer's weights, with the output's channels first."""

    filters: Array
    # It is None where the candidate's node can hold no bias, or has it added by a later node.
    bias: Array | None


def as_in_reference(
    reference: Wiring, nodes: Sequence[NodeProto], layer: WeightedNode, output: str
) -> Filters | None:
    """Give the weights with which the candidate's layer would do what the reference's nodes do.

    If the layer itself writes the part's `output`, then whatever scales or shifts the channels
    after the reference's layer is folded in.
    """
    original = weighted_node(reference, nodes)
    if original is None or original.filters.shape != layer.filters.shape:
        return None
    if layer.node.output[0] != output or layer.node.op_type == "MatMul":
        return Filters(original.filters, None)
    filters = original.filters
    bias = reference.constant(original.bias_name)
    bias = np.zeros(len(filters), np.float32) if bias is None else bias.ravel()
    for node in nodes:
        is_later = reference.places[node.output[0]] > reference.places[original.node.output[0]]
        if not is_later or node.output[0] not in reference.data:
            continue
        if (affine := _gain_and_shift(reference, node)) is None:
            return None
        gain, shift = affine
        if not {gain.size, shift.size, bias.size} <= {1, len(filters)}:
            return None
        filters = (filters.T * gain).T
        bias = bias * gain + shift
    return Filters(filters, bias)


def _gain_and_shift(wiring: Wiring, node: NodeProto) -> tuple[Array, Array] | None:
    """Give each channel's gain and shift, if the node does nothing else."""
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    if node.op_type in operators.COPIES:
        return one, zero
    operands = [x.ravel() for name in node.input if (x := wiring.constant(name)) is not None]
    if len(operands) != len(node.input) - 1:
        return None
    if node.op_type == "BatchNormalization":
        scale, shift, mean, variance = operands
        gain = scale / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
        return gain, shift - mean * gain
    if node.op_type == "Mul":
        return operands[0], zero
    return (one, operands[0]) if node.op_type == "Add" else None
