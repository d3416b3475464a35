"""The tensors whose channels can be suppressed, with their names and costs."""

import difflib
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.exports import MARK
from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import InputError
from weaklink_service.graph import operators
from weaklink_service.graph.edit import constant, reached_from, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.load import Source
from weaklink_service.graph.names import before_export, short_names
from weaklink_service.graph.program import Spec
from weaklink_service.graph.tokens import Tokens, token_layouts

KEEP_QUANTIZATION = operators.MOVES | operators.COPIES | {"MaxPool", "Concat", "Relu", "Resize"}


@dataclass(frozen=True)
class Layer:
    tensor: str
    name: str
    axis: int
    spec: Spec
    operator: str
    # The stored value that means zero: a quantized tensor's zero point.
    zero: float
    is_default: bool
    # Multiply-adds from here to the scores, for one image.
    cost: int
    # The layers that read it with no other layer between.
    feeds: tuple[str, ...]
    tokens: Tokens | None = None

    @property
    def channels(self) -> int:
        return self.spec.shape[self.axis]

    @property
    def positions(self) -> int:
        """All of them, a class token included."""
        return math.prod(self.spec.shape[1:]) // self.channels

    @property
    def size(self) -> tuple[int, ...]:
        """Of one channel's plane."""
        shape = self.spec.shape
        return self.tokens.grid if self.tokens else shape[1 : self.axis] + shape[self.axis + 1 :]

    def about_zero(self, values: Array) -> Array:
        """One image's values, as float32 with the channels first."""
        planes = np.moveaxis(values, self.axis - 1, 0).astype(np.float32, copy=False)
        return planes - self.zero if self.zero else planes

    def planes(self, values: Array) -> Array:
        """The same as [channels, *size], with tokens laid back on the image."""
        planes = self.about_zero(values)
        if self.tokens is None:
            return planes
        patches = planes[:, self.tokens.first : self.tokens.first + math.prod(self.size)]
        return patches.reshape(-1, *self.size)

    @property
    def along_channels(self) -> tuple[int, ...]:
        """The shape that lines [rows, channels] up with this layer."""
        rest = range(1, len(self.spec.shape))
        return (-1, *(self.channels if axis == self.axis else 1 for axis in rest))


def find_layers(
    flow: Flow,
    axes: dict[str, int],
    source: Source,
    choose_defaults: Callable[[set[str]], list[str]],
    logits: str | None = None,
) -> list[Layer]:
    """`choose_defaults` picks among the tensors that it is given. No layer follows `logits`."""
    nodes = flow.nodes if logits is None else flow.leading_to(logits)
    scores = set() if logits is None else {logits, flow.origin(logits, operators.RESHAPES)}
    zeros = {
        name: zero
        for node in nodes
        for name in writes(node)
        if name in axes and name not in scores and flow.specs[name].shape[0] == flow.batch
        if not name.startswith(MARK) and (zero := _zero(flow, name)) is not None
    }
    # Names that the user can find in their own file come before those inside its functions.
    defaults = choose_defaults(zeros.keys() & source.top_level) or choose_defaults(set(zeros))
    names = short_names(flow, list(zeros), defaults, source.modules)
    zeros = {tensor: zeros[tensor] for tensor in names}
    costs = _suffix_costs(flow, nodes)
    if logits is None:
        # A layer on one branch does not pay for the others.
        costs |= {tensor: _dependent_cost(flow, tensor) for tensor in defaults}
    tokens = token_layouts(flow, axes)
    return [
        Layer(
            tensor,
            names[tensor],
            axes[tensor],
            flow.specs[tensor],
            flow.producers[before_export(flow, tensor)].op,
            zero,
            tensor in defaults,
            costs[tensor],
            _feeds(flow, tensor, zeros),
            tokens.get(tensor),
        )
        for tensor, zero in zeros.items()
    ]


def resolve(layers: Sequence[Layer], names: Iterable[str]) -> tuple[Layer, ...]:
    """The named layers, once each and in graph order."""
    known = {layer.name: layer for layer in layers} | {layer.tensor: layer for layer in layers}
    chosen = set()
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(
                f"The model has no layer {name!r}.{hint}", pb.ERROR_REASON_UNKNOWN_LAYER
            )
        chosen.add(known[name].tensor)
    return tuple(layer for layer in layers if layer.tensor in chosen)


def _feeds(flow: Flow, tensor: str, layers: Container[str]) -> tuple[str, ...]:
    seen = dict[str, None]()
    pending = [tensor]
    while pending:
        made = [
            name
            for node in flow.consumers[pending.pop()]
            for name in writes(node)
            if name not in seen
        ]
        seen |= dict.fromkeys(made)
        pending += [name for name in made if name not in layers]
    return tuple(name for name in seen if name in layers)


def _suffix_costs(flow: Flow, nodes: list[gs.Node]) -> dict[str, int]:
    costs = dict[str, int]()
    remaining = 0
    for node in reversed(nodes):
        costs |= dict.fromkeys(writes(node), remaining)
        remaining += flow.cost([node])
    return costs


def _dependent_cost(flow: Flow, tensor: str) -> int:
    reached = reached_from(flow.nodes, [tensor])
    return flow.cost([node for node in flow.nodes if reached.intersection(flow.data_inputs(node))])


def _zero(flow: Flow, name: str) -> float | None:
    """None for an integer tensor that has no single zero point."""
    if flow.specs[name].dtype.kind == "f":
        return 0.0
    movers = [node for node in flow.nodes if node.op in KEEP_QUANTIZATION]
    same = reached_from(movers, [name])
    for node in (node for tensor in sorted(same) for node in flow.consumers[tensor]):
        if node.op == "DequantizeLinear" or node.op.startswith(("QLinear", "QGemm")):
            # A quantized operand is followed by its scale and its zero point.
            index = next(i for i, tensor in enumerate(node.inputs) if tensor.name in same) + 2
            if index >= len(node.inputs) or not node.inputs[index].name:
                return 0.0
            point = constant(node.inputs[index])
            return float(point.item()) if point is not None and point.size == 1 else None
    return None
