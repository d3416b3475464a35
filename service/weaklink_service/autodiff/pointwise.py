"""Rules for operators that work value by value. The driver undoes their broadcasting."""

import math
from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.autodiff.builder import Builder, NoRuleError, Rule
from weaklink_service.graph.edit import Operand


def by_slope(slope: Callable[[Builder, gs.Node], Operand]) -> Rule:
    """dx = dy * slope, for an operator whose first input is the only one that varies."""

    def rule(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
        if wrt:
            raise NoRuleError(f"its input {wrt} depends on the image")
        return b("Mul", grad, slope(b, node))

    return rule


def _x(b: Builder, node: gs.Node) -> Operand:
    return b.value(node.inputs[0])


def _y(b: Builder, node: gs.Node) -> Operand:
    return b.value(node.outputs[0])


def _between(b: Builder, value: Operand, low: Operand, high: Operand) -> Operand:
    return b("Mul", b.step(value, low), b.step(high, value))


def _positive_or(b: Builder, node: gs.Node, above: Operand, below: Operand) -> Operand:
    return b("Add", below, b("Mul", b.step(_x(b, node), 0.0), b("Sub", above, below)))


def relu(b: Builder, node: gs.Node) -> Operand:
    return b.step(_y(b, node), 0.0)


def leaky_relu(b: Builder, node: gs.Node) -> Operand:
    """PRelu too, whose slope is an input."""
    return _positive_or(b, node, 1.0, b.fixed(node, 1, "alpha", 0.01))


def clip(b: Builder, node: gs.Node) -> Operand:
    return _between(
        b, _y(b, node), b.fixed(node, 1, "min", -math.inf), b.fixed(node, 2, "max", math.inf)
    )


def elu(b: Builder, node: gs.Node) -> Operand:
    return _positive_or(b, node, 1.0, b("Add", _y(b, node), node.attrs.get("alpha", 1.0)))


def selu(b: Builder, node: gs.Node) -> Operand:
    alpha = node.attrs.get("alpha", 1.6732632)
    gamma = node.attrs.get("gamma", 1.050701)
    return _positive_or(b, node, gamma, b("Add", _y(b, node), alpha * gamma))


def sigmoid(b: Builder, node: gs.Node) -> Operand:
    return b("Mul", _y(b, node), b("Sub", 1.0, _y(b, node)))


def hard_sigmoid(b: Builder, node: gs.Node) -> Operand:
    return b("Mul", _between(b, _y(b, node), 0.0, 1.0), node.attrs.get("alpha", 0.2))


def hard_swish(b: Builder, node: gs.Node) -> Operand:
    """y = x h(x), so the slope is h(x), plus x / 6 where h is not flat."""
    x = _x(b, node)
    return b(
        "Add",
        b("HardSigmoid", x, alpha=1 / 6),
        b("Mul", b("Mul", x, 1 / 6), b.step(3.0, b("Abs", x))),
    )


def tanh(b: Builder, node: gs.Node) -> Operand:
    return b("Sub", 1.0, b("Mul", _y(b, node), _y(b, node)))


def softplus(b: Builder, node: gs.Node) -> Operand:
    return b("Sigmoid", _x(b, node))


def mish(b: Builder, node: gs.Node) -> Operand:
    x = _x(b, node)
    t = b("Tanh", b("Softplus", x))
    return b("Add", t, b("Mul", b("Mul", x, b("Sigmoid", x)), b("Sub", 1.0, b("Mul", t, t))))


def erf(b: Builder, node: gs.Node) -> Operand:
    return b("Mul", b("Exp", b("Neg", b("Mul", _x(b, node), _x(b, node)))), 2 / math.sqrt(math.pi))


def gelu(b: Builder, node: gs.Node) -> Operand:
    x = _x(b, node)
    square = b("Mul", x, x)
    if node.attrs.get("approximate") == "tanh":
        k = math.sqrt(2 / math.pi)
        c = 0.044715
        gate = b("Tanh", b("Mul", x, b("Add", k, b("Mul", square, k * c))))
        rise = b(
            "Mul", b("Sub", 1.0, b("Mul", gate, gate)), b("Add", k, b("Mul", square, 3 * k * c))
        )
    else:
        gate = b("Erf", b("Mul", x, math.sqrt(0.5)))
        rise = b("Mul", b("Exp", b("Mul", square, -0.5)), math.sqrt(2 / math.pi))
    return b("Mul", b("Add", b("Add", gate, 1.0), b("Mul", x, rise)), 0.5)


def power(b: Builder, node: gs.Node) -> Operand:
    exponent = b.fixed(node, 1).astype(np.float32)
    return b("Mul", b("Pow", _x(b, node), exponent - 1), exponent)


def exp(b: Builder, node: gs.Node) -> Operand:
    return _y(b, node)


def log(b: Builder, node: gs.Node) -> Operand:
    return b("Reciprocal", _x(b, node))


def sqrt(b: Builder, node: gs.Node) -> Operand:
    return b("Div", 0.5, _y(b, node))


def reciprocal(b: Builder, node: gs.Node) -> Operand:
    return b("Neg", b("Mul", _y(b, node), _y(b, node)))


def absolute(b: Builder, node: gs.Node) -> Operand:
    return b("Sub", b.step(_x(b, node), 0.0), b.step(0.0, _x(b, node)))


def image_scaler(b: Builder, node: gs.Node) -> Operand:
    return node.attrs.get("scale", 1.0)


def batch_normalization(b: Builder, node: gs.Node) -> Operand:
    if node.attrs.get("training_mode") or not node.attrs.get("spatial", 1):
        raise NoRuleError("it is in training mode, or is not spatial")
    scale, variance = (b.fixed(node, index).astype(np.float64) for index in (1, 4))
    factor = scale / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return factor.reshape(-1, *[1] * (len(b.shape(node.inputs[0])) - 2))


def passed(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    return grad


def cast(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    if b.flow.specs[node.outputs[0].name].dtype.kind != "f":
        raise NoRuleError("it casts to whole numbers")
    return grad


def negated(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    return b("Neg", grad)


def subtract(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    return b("Neg", grad) if wrt else grad


def multiply(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    return b("Mul", grad, b.value(node.inputs[1 - wrt]))


def divide(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    share = b("Div", grad, b.value(node.inputs[1]))
    return b("Neg", b("Mul", share, _y(b, node))) if wrt else share


def extreme(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """Max and Min. The inputs that equal the result share its gradient."""
    wins = [b.cast(b("Equal", b.value(x), _y(b, node)), np.float32) for x in node.inputs]
    return b("Div", b("Mul", grad, wins[wrt]), b("Sum", *wins))


def where(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    is_first = b.cast(b.value(node.inputs[0]), np.float32)
    return b("Mul", grad, is_first if wrt == 1 else b("Sub", 1.0, is_first))


def swish(b: Builder, node: gs.Node) -> Operand:
    """y = x s(a x), so the slope is s + a y (1 - s)."""
    alpha = node.attrs.get("alpha", 1.0)
    gate = b("Sigmoid", b("Mul", _x(b, node), alpha))
    return b("Add", gate, b("Mul", b("Mul", _y(b, node), alpha), b("Sub", 1.0, gate)))
