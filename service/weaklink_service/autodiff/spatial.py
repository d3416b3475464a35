"""Rules for pools, resizing and reductions."""

import math
from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.autodiff.builder import Builder, NoRuleError
from weaklink_service.autodiff.windows import matrix_along
from weaklink_service.graph.edit import Emitter, fresh_name, ints


def _axis_by_axis(
    b: Builder, node: gs.Node, grad: gs.Tensor, matrix: Callable[[int], Array | None]
) -> gs.Tensor:
    """For an operator that is a matrix along each axis in turn."""
    shape = list(b.shape(node.outputs[0]))
    for axis, size in enumerate(b.shape(node.inputs[0])):
        if (own := matrix(axis)) is not None:
            grad = b.along(grad, shape, axis, own)
            shape[axis] = size
    return grad


def average_pool(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    def matrix(axis: int) -> Array | None:
        return matrix_along(b, node, axis - 2) if axis >= 2 else None

    return _axis_by_axis(b, node, grad, matrix)


def resize(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """Resize has many modes, so each axis's matrix comes from resizing an identity."""
    before = b.shape(node.inputs[0])
    after = b.shape(node.outputs[0])
    attrs = {name: value for name, value in node.attrs.items() if name not in ("axes", "scales")}
    stretched = attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if wrt or not stretched or attrs.get("coordinate_transformation_mode", "").startswith("tf_"):
        raise NoRuleError("it crops, or keeps the aspect ratio")
    scales = b.fixed(node, 1 if len(node.inputs) <= 2 else 2, "scales", ())
    factors = dict(
        zip(
            np.array(node.attrs.get("axes", range(len(before)))) % len(before), scales, strict=False
        )
    )

    def matrix(axis: int) -> Array | None:
        if before[axis] == after[axis] and factors.get(axis, 1) == 1:
            return None
        emit = Emitter(b.flow.graph)
        size = before[axis]
        x = emit.input(np.float32, [1, 1, size, size])
        empty = np.zeros(0, np.float32)
        own = np.array([1, 1, factors.get(axis, 1), 1], np.float32)
        if "scales" in node.attrs:
            y = emit(node.op, x, scales=own.tolist(), **attrs)
        elif len(node.inputs) == 2:
            y = emit(node.op, x, own, **attrs)
        else:
            y = emit(
                node.op,
                x,
                empty,
                *([own] if factors else [empty, ints(1, 1, after[axis], size)]),
                **attrs,
            )
        return np.asarray(
            b.evaluate(emit.finish([y]), np.eye(size, dtype=np.float32)[None, None])[0, 0]
        )

    return _axis_by_axis(b, node, grad, matrix)


def max_pool(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """Each window's gradient goes to its first largest value. Windows may overlap, so it is added."""
    x = b.value(node.inputs[0])
    where = gs.Variable(fresh_name())
    attrs = {name: value for name, value in node.attrs.items() if name != "storage_order"}
    b("MaxPool", x, **attrs).inputs[0].outputs.append(where)
    zeros = b("ConstantOfShape", b("Shape", b.reshape(x, -1)))
    spread = b("ScatterElements", zeros, b.reshape(where, -1), b.reshape(grad, -1), reduction="add")
    return b.like(spread, node.inputs[0])


def _reduced(b: Builder, node: gs.Node) -> tuple[list[int], tuple[int, ...]]:
    """The axes that go, and the shape with each of them as 1."""
    shape = b.shape(node.inputs[0])
    given = range(2, len(shape)) if node.op.startswith("Global") else b.fixed(node, 1, "axes", [0])
    if 0 in (axes := [int(axis) % len(shape) for axis in given] or [0]):
        raise NoRuleError("it works across the batch")
    return axes, (-1, *(1 if axis in axes else size for axis, size in enumerate(shape) if axis))


def total(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    return b(
        "Expand", b.reshape(grad, *_reduced(b, node)[1]), ints(1, *b.shape(node.inputs[0])[1:])
    )


def mean(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    count = math.prod(b.shape(node.inputs[0])[axis] for axis in _reduced(b, node)[0])
    return total(b, node, b("Mul", grad, 1 / count), wrt)


def largest(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """The values that equal the largest share its gradient."""
    axes, kept = _reduced(b, node)
    wins = b.cast(
        b("Equal", b.value(node.inputs[0]), b.reshape(b.value(node.outputs[0]), *kept)), np.float32
    )
    return b(
        "Mul", wins, b("Div", b.reshape(grad, *kept), b.reduce("ReduceSum", wins, axes, keep=True))
    )


def length(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """For y = |x|: dx = dy x / y, and 0 where x is all zero."""
    _, kept = _reduced(b, node)
    share = b("Div", grad, b("Max", b.value(node.outputs[0]), 1e-30))
    return b("Mul", b.value(node.inputs[0]), b.reshape(share, *kept))
