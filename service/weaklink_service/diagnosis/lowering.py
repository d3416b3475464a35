"""Write every form of conversion in one way: float32 nodes, with explicit rounding between them.

    QLinearConv(x, w)               = Quantize(Conv(Dequantize(x), Dequantize(w)))
    Cast(ConvInteger(x, w)) * scale = Conv(Dequantize(x), Dequantize(w))
    Conv(x, w), in float16          = Cast16(Conv(Cast32(x), Cast32(w)))

Other operators follow these three. Each result keeps its name, and the tensors within are named
after it, so that they are alike on every load. A node in any other form stays as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from weaklink_service.diagnosis.wiring import Wiring, attributes, in_running_order, renamed, writes
from weaklink_service.graph import operators
from weaklink_service.graph.float16 import float16_tensors, has_float16
from weaklink_service.graph.load import Source
from weaklink_service.graph.quantizers import DEQUANTIZE, QUANTIZE
from weaklink_service.graph.unfuse import RUNTIME_DOMAIN

# A tensor that the diagnosis adds is named after one of the file's own, and then this.
SEPARATOR = "::weaklink_"
FIRST_WITH_A_SCALE_FOR_EACH_CHANNEL = 13
# These give only values that they were given, so they can work on stored integers as they are.
KEEP_GRID = operators.MOVES - {"Pad"} | {"Identity", "MaxPool", "Resize", "Gather"}
# The inputs of these are triples of a tensor, its scale and its zero point, and then the output's
# scale and zero point.
PLAIN_INTEGER_OPERATORS = frozenset(
    f"QLinear{op}"
    for op in (
        "Conv", "MatMul", "Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool",
        "GlobalAveragePool",
    )
)  # fmt: skip


@dataclass(frozen=True)
class Opening:
    """One node of the file, and the nodes that stand for it."""

    original: NodeProto
    nodes: Sequence[NodeProto]


@dataclass(frozen=True)
class Lowered:
    wiring: Wiring
    openings: Sequence[Opening]


def name_in_file(wiring: Wiring, tensor: str) -> str:
    """Name the file's own tensor that a tensor of its lowered graph stands for."""
    if SEPARATOR in tensor and (node := wiring.producers[tensor]).op_type in (DEQUANTIZE, "Cast"):
        return str(node.input[0])
    return tensor.partition(SEPARATOR)[0]


def per_channel_domain(opset: int) -> str:
    """Say whose DequantizeLinear takes a scale for each channel, in a model of this ONNX opset."""
    return "" if opset >= FIRST_WITH_A_SCALE_FOR_EACH_CHANNEL else RUNTIME_DOMAIN


def lower(source: Source) -> Lowered:
    return _Lowering(source).run()


class _Lowering:
    def __init__(self, source: Source) -> None:
        proto = source.proto
        self._constants = {
            tensor.name: source.weights[tensor.name]
            if tensor.name in source.weights
            else numpy_helper.to_array(tensor)
            for tensor in proto.graph.initializer
        }
        self._opsets = {opset.domain: opset.version for opset in proto.opset_import}
        self._file = Wiring(
            in_running_order(proto.graph.node),
            self._constants,
            source.input,
            tuple(output.name for output in proto.graph.output),
            self._opsets,
            proto.ir_version,
        )
        self._float16 = float16_tensors(proto) if has_float16(source) else set()
        # Each tensor of integers has the names of its scale and its zero point.
        self._grids: dict[str, Sequence[str]] = {}
        self._opened: list[NodeProto] = []
        self._stem = ""

    def run(self) -> Lowered:
        nodes: list[NodeProto] = []
        openings = []
        for node in self._file.nodes:
            self._opened = []
            self._stem = writes(node)[0]
            if self._stem in self._file.data:
                self._open(node)
            nodes += self._opened or [node]
            if self._opened:
                openings.append(Opening(node, self._opened))
        file = self._file
        wiring = Wiring(
            nodes, self._constants, file.input, file.outputs, self._opsets, file.ir_version
        )
        return Lowered(wiring, openings)

    def _open(self, node: NodeProto) -> None:
        op = node.op_type
        if op == QUANTIZE:
            self._grids[node.output[0]] = node.input[1:]
        elif attributes(node).get("channels_last"):
            return
        elif op in PLAIN_INTEGER_OPERATORS or op in ("QGemm", "QLinearConcat"):
            self._open_integer_operator(node)
        elif op in KEEP_GRID and node.input[0] in self._grids and not node.domain:
            self._open_move(node)
        elif op == "Mul" and self._open_dynamic(node):
            return
        elif not self._float16.isdisjoint(node.input):
            self._open_float16(node)

    def _add(
        self, op: str, inputs: Sequence[str], output: str = "", domain: str = "", **attrs: Any
    ) -> str:
        output = output or f"{self._stem}{SEPARATOR}{len(self._opened)}"
        self._opened.append(helper.make_node(op, inputs, [output], domain=domain, **attrs))
        return output

    def _dequantized(self, stored: Sequence[str], axis: int = 0) -> str:
        """Add the node that turns a tensor, its scale and its zero point into floats."""
        scale = self._file.constant(stored[1])
        if scale is None or scale.size == 1:
            return self._add(DEQUANTIZE, stored)
        domain = per_channel_domain(self._opsets[""])
        self._opsets.setdefault(domain, 1)
        zero_point = self._file.constant(stored[2])
        # An integer operator lets channels share one zero point, and DequantizeLinear does not.
        if zero_point is not None and zero_point.size == 1:
            stored = [*stored[:2], f"{self._stem}{SEPARATOR}zero_points{len(self._opened)}"]
            self._constants[stored[2]] = np.full(scale.shape, zero_point.item(), zero_point.dtype)
        return self._add(DEQUANTIZE, stored, domain=domain, axis=axis)

    def _quantize(self, exact: str, grid: Sequence[str], output: str) -> None:
        self._add(QUANTIZE, [exact, *grid], output)
        self._grids[output] = grid

    def _open_integer_operator(self, node: NodeProto) -> None:
        op = node.op_type.removeprefix("QLinear").removeprefix("Q")
        inputs = list(node.input)
        attrs = attributes(node)
        if op == "Concat":
            grid, stored, bias = inputs[:2], inputs[2:], []
        elif op == "Gemm":
            stored, bias, grid = inputs[:6], inputs[6:7], inputs[7:]
        elif op == "Conv":
            stored, grid, bias = inputs[:6], inputs[6:8], inputs[8:]
        else:
            count = 6 if op in ("MatMul", "Add", "Mul") else 3
            stored, grid, bias = inputs[:count], inputs[count:], []
        scales = [self._file.constant(name) for name in stored[1::3]]
        if any(self._file.constant(name) is None for name in filter(None, [*stored[1::3], *bias])):
            return
        # A Softmax flattens its input before opset 13, and QLinearSoftmax says which it stands for.
        if (attrs.pop("opset", self._opsets[""]) < 13) != (self._opsets[""] < 13):
            return
        attrs.pop("channels_last", None)
        axis = 0 if op == "Conv" or attrs.get("transB") else -1
        operands = [self._dequantized(stored[at : at + 3], axis) for at in range(0, len(stored), 3)]
        if any(bias):
            # A bias is stored in steps of the product of the other two scales.
            steps = np.asarray(scales[0]) * np.asarray(scales[1]) * attrs.get("alpha", 1)
            operands.append(f"{self._stem}{SEPARATOR}bias")
            self._constants[operands[-1]] = (self._file.constant(bias[0]) * steps).astype("f4")
        if any(grid):
            self._quantize(self._add(op, operands, **attrs), grid, node.output[0])
        else:
            self._add(op, operands, node.output[0], **attrs)

    def _open_move(self, node: NodeProto) -> None:
        if node.op_type == "MaxPool" and len(writes(node)) > 1:
            return
        grid = self._grids[node.input[0]]
        exact = {name: f"{name}{SEPARATOR}exact" for name in writes(node)}
        operand = self._dequantized([node.input[0], *grid])
        self._opened.append(renamed(node, exact | {node.input[0]: operand}))
        for name in writes(node):
            self._quantize(exact[name], grid, name)

    def _open_dynamic(self, node: NodeProto) -> bool:
        """Open the Mul that scales an integer product's sums, if it is one."""
        producers = self._file.producers
        cast, scaling = (producers.get(name, NodeProto()) for name in node.input)
        if (cast.op_type, scaling.op_type) != ("Cast", "Mul"):
            return False
        product = producers.get(cast.input[0], NodeProto())
        if product.op_type not in ("ConvInteger", "MatMulInteger") or len(product.input) != 4:
            return False
        if self._file.constant(scaling.input[1]) is None or self._stem in self._float16:
            return False
        operands = [
            self._dequantized([product.input[at], scaling.input[at], product.input[at + 2]], axis)
            for at, axis in enumerate([0, 0 if product.op_type == "ConvInteger" else -1])
        ]
        op = product.op_type.removesuffix("Integer")
        self._add(op, operands, node.output[0], **attributes(product))
        return True

    def _open_float16(self, node: NodeProto) -> None:
        has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
        if has_subgraph or node.op_type in ("Cast", "CastLike", DEQUANTIZE):
            return
        names = {
            name: self._add("Cast", [name], to=TensorProto.FLOAT)
            for name in dict.fromkeys(node.input)
            if name in self._float16
        }
        exact = {name: f"{name}{SEPARATOR}exact" for name in node.output if name in self._float16}
        self._opened.append(renamed(node, names | exact))
        for name in exact:
            self._add("Cast", [exact[name]], name, to=TensorProto.FLOAT16)
