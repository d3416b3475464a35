"""What a gradient rule builds with.

The backward pass is a graph of its own, in one fixed opset, whose operators all have CUDA kernels.
It takes the forward values that it needs as inputs, so the user's graph keeps its own opset.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import Emitter, Operand, constant, ints
from weaklink_service.graph.flow import Flow

OPSET = gs.Graph(opset=17, import_domains=[onnx.helper.make_opsetid("", 17)], ir_version=8)
# Runs a graph of one input and one output.
Evaluate = Callable[[gs.Graph, Array], Array]


class NoRuleError(Exception):
    """An operator is used in a way that its rule does not cover."""


class Builder(Emitter):
    def __init__(self, flow: Flow, evaluate: Evaluate) -> None:
        super().__init__(OPSET)
        self.flow = flow
        self.evaluate = evaluate
        # The forward tensors that the graph takes, by name.
        self.saved: dict[str, gs.Variable] = {}
        # Whether the graph is right for any number of rows, and not only for one.
        self.batches = True

    def __call__(self, op: str, *operands: Operand, **attrs: Any) -> gs.Variable:
        """Numbers and arrays of floats become float32."""
        return super().__call__(op, *map(single_precision, operands), **attrs)

    def shape(self, tensor: gs.Tensor) -> tuple[int, ...]:
        return self.flow.shape(tensor)

    def value(self, tensor: gs.Tensor) -> Operand:
        """A constant's values, or a forward tensor."""
        if (values := constant(tensor)) is not None:
            return values
        if tensor.name not in self.saved:
            row = saved_row(self.flow, tensor.name)
            given = self.input(np.float32, ["rows", *row])
            self.saved[tensor.name] = (
                given if row == self.shape(tensor)[1:] else self.like(given, tensor)
            )
        return self.saved[tensor.name]

    def uses_first_axis(self) -> None:
        """As attention does, once it has moved the batch. The gradient then holds for one image."""
        if self.flow.batch > 1:
            raise NoRuleError("it works across the batch")
        self.batches = False

    def fixed(self, node: gs.Node, index: int, attribute: str = "", default: Any = None) -> Any:
        """A setting that is a constant input or, in older opsets, an attribute."""
        if index >= len(node.inputs) or not node.inputs[index].name:
            return node.attrs.get(attribute, default)
        if (values := constant(node.inputs[index])) is None:
            raise NoRuleError(f"its input {index} depends on the image")
        return values

    def like(self, x: Operand, tensor: gs.Tensor) -> gs.Variable:
        return self.reshape(x, -1, *self.shape(tensor)[1:])

    def step(self, larger: Operand, smaller: Operand) -> gs.Variable:
        """1 where the first is larger, else 0."""
        return self.cast(self("Greater", larger, smaller), np.float32)

    def along(self, grad: gs.Tensor, shape: Sequence[int], axis: int, matrix: Array) -> gs.Tensor:
        """For y = M x along an axis, dx = M' dy. `shape` is that of dy."""
        if axis == 0:
            self.uses_first_axis()
            moved = self("MatMul", matrix.T, self.reshape(grad, shape[0], -1))
            return self.reshape(moved, -1, *shape[1:])
        after = math.prod(shape[axis + 1 :])
        if after == 1:
            moved = self("MatMul", self.reshape(grad, -1, shape[axis]), matrix)
        else:
            moved = self("MatMul", matrix.T, self.reshape(grad, -1, shape[axis], after))
        return self.reshape(moved, -1, *shape[1:axis], matrix.shape[1], *shape[axis + 1 :])

    def picked(
        self, grad: gs.Tensor, shape: Sequence[int], axis: int, picks: Array, size: int
    ) -> gs.Tensor:
        """For y = x[picks] along an axis of this size, where -1 stands for a constant."""
        real = np.flatnonzero(picks >= 0)
        if np.array_equal(picks, np.arange(size)):
            return grad
        if (
            axis == 0
            or not len(real)
            or (np.diff(picks[real]) != 1).any()
            or (np.diff(real) != 1).any()
        ):
            return self.along(
                grad, shape, axis, (picks[:, None] == np.arange(size)).astype(np.float32)
            )
        if len(real) < len(picks):
            grad = self("Slice", grad, ints(real[0]), ints(real[-1] + 1), ints(axis))
        pads = np.zeros((2, len(shape)), np.int64)
        pads[:, axis] = picks[real[0]], size - 1 - picks[real[-1]]
        return self("Pad", grad, pads.reshape(-1)) if pads.any() else grad


def saved_row(flow: Flow, tensor: str) -> tuple[int, ...]:
    """How one image's share of a forward tensor is kept. It is flat if the first axis is not the batch."""
    shape = flow.specs[tensor].shape
    return shape[1:] if shape[:1] == (flow.batch,) else (math.prod(shape) // flow.batch,)


def single_precision(operand: Operand) -> Operand:
    if isinstance(operand, gs.Tensor):
        return operand
    values = np.asarray(operand)
    return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values


# (builder, node, the gradient of its output, which input) -> the gradient of that input.
Rule = Callable[[Builder, gs.Node, gs.Tensor, int], gs.Tensor]
