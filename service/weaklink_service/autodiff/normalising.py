"""Rules for operators that divide by a statistic of their input."""

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.autodiff.builder import Builder, NoRuleError
from weaklink_service.graph.edit import Operand


def _softmax_axes(b: Builder, node: gs.Node) -> list[int]:
    """Before opset 13, it runs over its axis and all after it."""
    rank = len(b.shape(node.inputs[0]))
    old = b.flow.graph.opset < 13
    if (axis := node.attrs.get("axis", 1 if old else -1) % rank) == 0:
        raise NoRuleError("it works across the batch")
    return list(range(axis, rank if old else axis + 1))


def softmax(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """dx = y (dy - sum(y dy))."""
    y = b.value(node.outputs[0])
    return b(
        "Mul",
        y,
        b("Sub", grad, b.reduce("ReduceSum", b("Mul", y, grad), _softmax_axes(b, node), keep=True)),
    )


def log_softmax(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """dx = dy - exp(y) sum(dy)."""
    summed = b.reduce("ReduceSum", grad, _softmax_axes(b, node), keep=True)
    return b("Sub", grad, b("Mul", b("Exp", b.value(node.outputs[0])), summed))


def _standardised(b: Builder, node: gs.Node, grad: gs.Tensor, axes: range) -> gs.Tensor:
    """For z = (x - mean) / s: dx = (dz - mean(dz) - z mean(z dz)) / s."""

    def mean(x: Operand) -> gs.Tensor:
        return b.reduce("ReduceMean", x, axes, keep=True)

    x = b.value(node.inputs[0])
    centred = b("Sub", x, mean(x))
    spread = b("Sqrt", b("Add", mean(b("Mul", centred, centred)), node.attrs.get("epsilon", 1e-5)))
    z = b("Div", centred, spread)
    return b(
        "Div", b("Sub", b("Sub", grad, mean(grad)), b("Mul", z, mean(b("Mul", z, grad)))), spread
    )


def instance_normalization(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    rank = len(b.shape(node.inputs[0]))
    (scale, _) = (b.fixed(node, 1), b.fixed(node, 2))
    return _standardised(
        b, node, b("Mul", grad, scale.reshape(-1, *[1] * (rank - 2))), range(2, rank)
    )


def layer_normalization(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    rank = len(b.shape(node.inputs[0]))
    (scale, _) = (b.fixed(node, 1), b.fixed(node, 2))
    return _standardised(
        b, node, b("Mul", grad, scale), range(node.attrs.get("axis", -1) % rank, rank)
    )


def rms_normalization(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """For z = x / s with s^2 = mean(x^2): dx = (dz - z mean(z dz)) / s."""
    rank = len(b.shape(node.inputs[0]))
    axes = range(node.attrs.get("axis", -1) % rank, rank)
    x = b.value(node.inputs[0])
    square = b.reduce("ReduceMean", b("Mul", x, x), axes, keep=True)
    spread = b("Sqrt", b("Add", square, node.attrs.get("epsilon", 1e-5)))
    z = b("Div", x, spread)
    scaled = b("Mul", grad, b.fixed(node, 1))
    along = b.reduce("ReduceMean", b("Mul", z, scaled), axes, keep=True)
    return b("Div", b("Sub", scaled, b("Mul", z, along)), spread)


def local_response(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """y = x s^-beta with s = bias + M x^2, so dx = dy s^-beta - 2 beta x M' (dy y / s)."""
    shape = b.shape(node.inputs[0])
    size = node.attrs["size"]
    beta = node.attrs.get("beta", 0.75)
    offsets = np.arange(shape[1]) - np.arange(shape[1])[:, None]
    band = (
        ((offsets >= -((size - 1) // 2)) & (offsets <= size // 2))
        * node.attrs.get("alpha", 1e-4)
        / size
    )
    x = b.value(node.inputs[0])
    y = b.value(node.outputs[0])
    s = b("Add", b.along(b("Mul", x, x), shape, 1, band.T), node.attrs.get("bias", 1.0))
    back = b.along(b("Div", b("Mul", grad, y), s), shape, 1, 2 * beta * band)
    return b("Sub", b("Mul", grad, b("Pow", s, -beta)), b("Mul", x, back))
