"""The tail of an output: the nodes after its last convolution or dense layer.

A tail turns raw scores into probabilities, or into a decision. A *row* is a tensor with one
vector for each image.
"""

import math
from collections.abc import Callable

import onnx
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.edit import Emitter, holds, reached_from
from weaklink_service.graph.flow import Flow

# From a graph's inputs to its outputs, and what makes one.
Function = Callable[..., list[Array]]
Compile = Callable[[gs.Graph], Function]

PLAIN = operators.RESHAPES | operators.CONVERSIONS
SOFTMAXES = frozenset({"Softmax", "LogSoftmax", "QLinearSoftmax"})
SIGMOIDS = frozenset({"Sigmoid", "HardSigmoid", "QLinearSigmoid"})
COLUMN_PICKERS = frozenset({"Gather", "Slice", "Split"})
RANKERS = frozenset({"ArgMax", "ArgMin", "TopK", "Hardmax"})
EXTREMES = frozenset({"ReduceMax", "ReduceMin"})
STEPS = frozenset(
    {
        "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Floor", "Ceil", "Sign",
        "Binarizer",
    }
)  # fmt: skip


def is_row(flow: Flow, tensor: str) -> bool:
    if tensor not in flow.specs:
        return False
    shape = flow.specs[tensor].shape
    if shape[:1] == (flow.batch,):
        shape = shape[1:]
    elif flow.batch > 1:
        return False
    return sum(size != 1 for size in shape) <= 1


def is_float(flow: Flow, tensor: str) -> bool:
    return flow.specs[tensor].dtype.kind == "f"


def width(flow: Flow, tensor: str) -> int:
    """How many values the tensor has for one image."""
    return math.prod(flow.specs[tensor].shape) // flow.batch


def last_operator(flow: Flow, tensor: str, through: frozenset[str] = PLAIN) -> str:
    node = flow.producers.get(flow.origin(tensor, through))
    return "" if node is None else str(node.op)


def linear_layers(flow: Flow, tensor: str) -> frozenset[str]:
    """The outputs of the convolutions and dense layers that the tensor depends on."""
    nodes = flow.leading_to(tensor)
    return frozenset(node.outputs[0].name for node in nodes if holds(node, operators.LINEAR))


def tail_nodes(flow: Flow, tensor: str) -> list[gs.Node]:
    trunk = {id(node) for node in flow.leading_to(*linear_layers(flow, tensor))}
    return [node for node in flow.leading_to(tensor) if id(node) not in trunk]


def softmax_of_column(flow: Flow, tensor: str) -> str | None:
    """If the tensor is one column of a softmax, that softmax's output."""
    whole = flow.origin(tensor, PLAIN | COLUMN_PICKERS)
    is_column = width(flow, tensor) == 1 and width(flow, whole) > 1
    return whole if is_column and last_operator(flow, whole) in SOFTMAXES else None


def raw_scores(flow: Flow, tensor: str) -> str:
    """The earliest row that the tensor restates. The outputs of one head all have the same."""
    layers = linear_layers(flow, tensor)
    earliest = softmax_of_column(flow, tensor) or tensor
    for earlier in reversed(flow.crossings(earliest)):
        if not is_row(flow, earlier) or linear_layers(flow, earlier) != layers:
            break
        if width(flow, earlier) not in (1, width(flow, earliest)):
            break
        earliest = earlier
    return earliest


def first_summary(flow: Flow, tensor: str) -> gs.Node | None:
    """The first node of the tail that ranks scores, keeps only the best, or applies a threshold."""
    for node in tail_nodes(flow, tensor):
        given = flow.data_inputs(node)[0]
        if is_row(flow, given) and _summarises(flow, node, given, tensor):
            return node
    return None


def _summarises(flow: Flow, node: gs.Node, given: str, output: str) -> bool:
    if node.op in EXTREMES:
        # A softmax that is written out subtracts the largest score, and keeps every column.
        return width(flow, output) < width(flow, given)
    if node.op == "Cast" and is_float(flow, given) and not is_float(flow, node.outputs[0].name):
        return bool(width(flow, given) == 1 or node.attrs["to"] == onnx.TensorProto.BOOL)
    if node.op in STEPS:
        # A comparison that only switches between values, as in a leaky ReLU, decides nothing.
        smooth = [other for other in flow.nodes if other.op not in STEPS | RANKERS]
        return output not in reached_from(smooth, [given])
    return node.op in RANKERS


def summarised_scores(flow: Flow, output: str, summary: gs.Node) -> str:
    """The last tensor before `summary` that holds all that the output depends on."""
    later = reached_from(flow.nodes, [tensor.name for tensor in summary.outputs])
    earlier = [name for name in flow.crossings(output) if name not in later]
    return earlier[-1] if earlier else flow.input


def between(flow: Flow, start: str, end: str) -> gs.Graph:
    """The graph from one tensor to a later one. Every path to `end` must cross `start`."""
    before = {id(node) for node in flow.leading_to(start)}
    emit = Emitter(flow.graph)
    emit.input(flow.specs[start].dtype, flow.specs[start].shape, start)
    for node in flow.leading_to(end):
        if id(node) not in before:
            emit.copy(node)
    return emit.finish([emit.tensors[end]])
