"""Turn scores that one file stores as integers, logits or probabilities into what the other has."""

from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators, tail
from weaklink_service.graph.edit import constant
from weaklink_service.graph.quantizers import QUANTIZE

Conversion = Callable[[Array], Array]
SOFTMAX = "softmax"
SIGMOID = "sigmoid"
SQUASHES = {
    "Softmax": SOFTMAX,
    "QLinearSoftmax": SOFTMAX,
    **dict.fromkeys(tail.SIGMOIDS, SIGMOID),
}
# A probability is still one after these.
KEEP_SCALE = tail.PLAIN | tail.COLUMN_PICKERS | {"Transpose", "Resize", "Concat"}
# None of these turns logits into probabilities.
KEEP_LOGITS = (
    KEEP_SCALE
    | operators.POOLS
    | {"Add", "Sub", "Mul", "QLinearAdd", "Relu", "BatchNormalization", "LayerNormalization"}
)
# Probabilities of 0 and 1 are taken to be these, so that their logits are finite.
LEAST_PROBABILITY = 1e-38
MOST_PROBABILITY = 1 - 1e-15


def maker(tensor: gs.Tensor, through: frozenset[str]) -> gs.Node | None:
    """Walk back from a tensor to the first node that is none of these operators.

    It follows each node's first operand that is not a constant.
    """
    while tensor.inputs and tensor.inputs[0].op in through:
        operands = tensor.inputs[0].inputs
        tensor = next((x for x in operands if not isinstance(x, gs.Constant)), operands[0])
    return tensor.inputs[0] if tensor.inputs else None


def squash_of(tensor: gs.Tensor) -> str:
    """Give SOFTMAX or SIGMOID if the tensor holds the result of one, and otherwise nothing."""
    node = maker(tensor, KEEP_SCALE)
    return SQUASHES.get(node.op, "") if node else ""


def is_unsquashed(tensor: gs.Tensor) -> bool:
    """Say whether the tensor comes from a learned layer or a logarithm, with no bound in between."""
    node = maker(tensor, KEEP_LOGITS)
    return node is not None and node.op in operators.LINEAR | {"Log", "LogSoftmax"}


def dequantizer(tensor: gs.Tensor) -> Conversion | None:
    """Give the conversion from a quantized tensor's integers, if it has one scale and that is fixed."""
    node = maker(tensor, operators.MOVES | operators.COPIES | {"MaxPool"})
    if node is None or not (node.op == QUANTIZE or node.op.startswith(("QLinear", "QGemm"))):
        return None
    # Where each operator takes the scale of its result. The zero point follows it.
    places = {QUANTIZE: 1, "QLinearConcat": 0, "QGemm": 7}
    place = places.get(node.op, 3 if len(node.inputs) <= 5 else 6)
    operands = [constant(operand) for operand in node.inputs[place : place + 2]]
    scale, zero_point, *_ = *operands, None, None
    if scale is None or scale.size != 1:
        return None
    zero = 0 if zero_point is None else zero_point.item()
    return lambda stored: (stored.astype(np.float32) - zero) * np.float32(scale.item())


def to_logits(squash: str) -> Conversion:
    """Give the inverse of a softmax or a sigmoid. That of a softmax is right up to a constant."""

    def convert(probabilities: Array) -> Array:
        clipped = probabilities.astype(np.float64).clip(LEAST_PROBABILITY, MOST_PROBABILITY)
        return np.asarray(np.log(clipped if squash == SOFTMAX else clipped / (1 - clipped)))

    return convert


def to_probabilities(squash: str) -> Conversion:
    """Give a sigmoid, or a softmax over all of one image's values."""

    def convert(logits: Array) -> Array:
        logits = logits.astype(np.float64)
        if squash == SIGMOID:
            return np.asarray(np.exp(-np.logaddexp(0, -logits)))
        raised = np.exp(logits - logits.max())
        return np.asarray(raised / raised.sum())

    return convert
