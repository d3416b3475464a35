"""The tensors whose channels can be suppressed, with their names and costs."""

import difflib
import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.errors import InputError
from weaklink_service.graph import operators
from weaklink_service.graph.defaults import block_layers, default_layers
from weaklink_service.graph.edit import constant, reached_from, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.head import Head
from weaklink_service.graph.program import Spec

LONGEST_NAME = 32
ABBREVIATIONS = {"BatchNormalization": "bn", "DequantizeLinear": "dq", "QuantizeLinear": "q"}
OUTER_SCOPE = re.compile(r"(StatefulPartitionedCall|model|module|sequential|functional)(_\d+)*")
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

    @property
    def channels(self) -> int:
        return self.spec.shape[self.axis]

    @property
    def positions(self) -> int:
        return math.prod(self.spec.shape[1:]) // self.channels

    def planes(self, values: Array) -> Array:
        """One image's values about zero, as float32 [channels, *size]."""
        planes = np.moveaxis(values, self.axis - 1, 0).astype(np.float32, copy=False)
        return planes - self.zero if self.zero else planes

    @property
    def along_channels(self) -> tuple[int, ...]:
        """The shape that lines [rows, channels] up with this layer."""
        rest = range(1, len(self.spec.shape))
        return (-1, *(self.channels if axis == self.axis else 1 for axis in rest))


def find_layers(
    flow: Flow, axes: dict[str, int], head: Head | None, top_level: Container[str]
) -> list[Layer]:
    nodes = flow.nodes if head is None else flow.leading_to(head.logits)
    scores = set() if head is None else {head.logits, flow.origin(head.logits, operators.RESHAPES)}
    zeros = {
        name: zero
        for node in nodes
        for name in writes(node)
        if name in axes and name not in scores and flow.specs[name].shape[0] == flow.batch
        if (zero := _zero(flow, name)) is not None
    }

    def defaults_among(allowed: set[str]) -> list[str]:
        crossed = default_layers(flow, head.logits, axes, allowed) if head else []
        return crossed or block_layers(flow, axes, allowed)

    # Names that the user can find in their own file come before those inside its functions.
    defaults = defaults_among({n for n in zeros if n in top_level}) or defaults_among(set(zeros))
    names = _short_names(flow, list(zeros))
    costs = _suffix_costs(flow, nodes)
    return [
        Layer(
            tensor, names[tensor], axes[tensor], flow.specs[tensor], flow.producers[tensor].op,
            zero, tensor in defaults, costs[tensor], _feeds(flow, tensor, zeros),
        )
        for tensor, zero in zeros.items()
    ]  # fmt: skip


def resolve(layers: Sequence[Layer], names: Iterable[str]) -> tuple[Layer, ...]:
    """The named layers, once each and in graph order."""
    known = {layer.name: layer for layer in layers} | {layer.tensor: layer for layer in layers}
    chosen = set()
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            raise InputError(
                f"The model has no layer {name!r}.{hint} `weaklink layers MODEL --all` lists them."
            )
        chosen.add(known[name].tensor)
    return tuple(layer for layer in layers if layer.tensor in chosen)


def _feeds(flow: Flow, tensor: str, layers: Container[str]) -> tuple[str, ...]:
    seen, pending = dict[str, None](), [tensor]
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
    costs, remaining = dict[str, int](), 0
    for node in reversed(nodes):
        costs |= dict.fromkeys(writes(node), remaining)
        remaining += flow.cost([node])
    return costs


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


def _short_names(flow: Flow, tensors: list[str]) -> dict[str, str]:
    """The exporter's name without its clutter or, failing that, the operator and a count."""
    scopes = {tensor: _scopes(tensor, flow.producers[tensor].op) for tensor in tensors}
    wished = {tensor: ".".join(parts) for tensor, parts in scopes.items()}
    # Where several tensors share a scope, the last is the module's own output.
    owners = {name: tensor for tensor, name in wished.items()}
    names: dict[str, str] = {}
    taken, seen = set(tensors), Counter[str]()
    for tensor in tensors:
        op, name = flow.producers[tensor].op, wished[tensor]
        op = ABBREVIATIONS.get(op, op.lower().replace("qlinear", "q"))
        seen[op] += 1
        if owners[name] != tensor:
            name = f"{name}.{op}"
        readable = re.match(r"[A-Za-z][\w.\-]*$", name) and len(name) <= LONGEST_NAME
        if not readable or (name in taken and name != tensor):
            name = f"{op}{seen[op]}"
            while name in taken and name != tensor:
                name += "_"
        names[tensor] = name
        taken.add(name)
    return names


def _scopes(tensor: str, op: str) -> list[str]:
    """`/layer1/layer1.1/act2/Relu_output_0` gives `layer1.1` and `act2`."""
    path = re.sub(r"(:\d+|_[oO]utput_\d+|\.tmp_\d+)$", "", tensor.split(";")[0])
    parts = [part for part in path.split("/") if part]
    while len(parts) > 1 and OUTER_SCOPE.fullmatch(parts[0]):
        parts.pop(0)
    if len(parts) > 1 and re.fullmatch(rf"({op}|BiasAdd)\w*", parts[-1], re.IGNORECASE):
        parts.pop()
    inner = [*parts[1:], ""]
    return [
        part for part, below in zip(parts, inner, strict=False) if not below.startswith(f"{part}.")
    ]
