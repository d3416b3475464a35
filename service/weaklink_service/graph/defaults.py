"""Choose the default layers from the graph's structure alone."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

import onnx_graphsurgeon as gs

from weaklink_service.graph import operators
from weaklink_service.graph.edit import writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.names import before_export, float_operator, is_clamped
from weaklink_service.graph.tokens import attention_nodes, is_transformer_like, token_layouts

NOT_FEATURES = operators.POOLS | operators.MOVES
ENLARGERS = frozenset({"Resize", "Upsample", "ConvTranspose"})
# An exporter writes SiLU, hard swish, Mish and GELU out in these.
POINTWISE = operators.ACTIVATIONS | {"Add", "Mul", "Div", "Pow", "Erf"}
# The most default layers of a segmenter that never changes its size.
MOST_AT_ONE_SIZE = 4


class Defaults:
    """Each method picks among the `allowed` tensors, and gives them in graph order."""

    def __init__(self, flow: Flow, axes: Mapping[str, int], allowed: Container[str]) -> None:
        self._flow = flow
        self._axes = axes
        self._allowed = allowed
        self._tokens = token_layouts(flow, axes)
        self._place = {name: at for at, node in enumerate(flow.nodes) for name in writes(node)}

    def of_classifier(self, scores: str) -> list[str]:
        """The last crossing at each spatial size, and each hidden dense activation."""
        linear = self._linear_places(scores)
        crossings = self._flow.crossings(scores)
        hidden = [name for name in crossings if linear and self._place[name] < linear[-1]]
        return self._in_order(self._stage_ends(scores, hidden, crossings)) or self.of_blocks()

    def of_detector(self, maps: Sequence[str]) -> list[str]:
        """The backbone's stages, and what each scale's last convolutions all branch from."""
        by_scale = defaultdict(list)
        for name in maps:
            by_scale[self._size(name)].append(name)
        chosen = self._backbone(min(maps, key=lambda name: math.prod(self._size(name))))
        for first, *others in by_scale.values():
            shared = set(self._flow.crossings(first)).intersection(
                *map(self._flow.crossings, others)
            )
            chosen += self._in_order(filter(self._is_candidate, shared))[-1:]
        return self._in_order(chosen)

    def of_blocks(self) -> list[str]:
        """Each block's last activation, for networks whose skips leave no crossings."""
        return self._block_ends(self._activations(self._flow.nodes))

    def of_segmenter(self, scores: str) -> list[str]:
        flow = self._flow
        # An activation after the last linear layer acts on the scores, and is not hidden.
        last_linear = max(self._linear_places(scores), default=None)
        activations = self._activations(flow.nodes[:last_linear]) or self._activations(flow.nodes)
        blocks = self._block_ends(activations)
        if attention_nodes(flow):
            return self._in_order([*self._backbone(scores), *blocks[-1:]])
        if len(blocks) == 1:
            # The network keeps one size, which marks no blocks. A graph needs several layers.
            step = math.ceil(len(activations) / MOST_AT_ONE_SIZE)
            return self._in_order(activations[::-step])
        return blocks

    def _activations(self, nodes: Sequence[gs.Node]) -> list[str]:
        flow = self._flow
        activations = [
            name
            for node in nodes
            for name in writes(node)
            if name in self._allowed and name not in flow.outputs and _is_activation(flow, name)
        ]
        # The gate of an activation that is written out is only a part of it.
        whole = [x for x in activations if not _is_a_factor(flow, x, activations)]
        # Those with no positions are gates too, which would split a block in two.
        return [x for x in whole if math.prod(self._size(x)) > 1] or whole

    def _block_ends(self, activations: list[str]) -> list[str]:
        return [list(names)[-1] for _, names in itertools.groupby(activations, self._size)]

    def _backbone(self, otherwise: str) -> list[str]:
        """The stages on the way to the smallest map that is enlarged again, or else to this tensor."""
        flow = self._flow
        enlarged = [
            (math.prod(self._size(node.inputs[0].name)), node.outputs[0].name)
            for node in flow.nodes
            if node.op in ENLARGERS and node.inputs[0].name in self._place
            if math.prod(self._size(node.outputs[0].name))
            > math.prod(self._size(node.inputs[0].name))
            > 1
            if self._linear_places(node.inputs[0].name)
        ]
        end = min(enlarged, key=lambda pair: pair[0])[1] if enlarged else otherwise
        crossings = flow.crossings(end)
        return self._stage_ends(end, crossings, crossings)

    def _stage_ends(self, end: str, hidden: list[str], crossings: list[str]) -> list[str]:
        """Among the `hidden` ones of the crossings on the way to `end`."""
        flow = self._flow
        linear = self._linear_places(end)
        candidates = [
            x for x in hidden if linear and linear[0] <= self._place[x] and self._is_candidate(x)
        ]
        stages: dict[object, list[str]] = defaultdict(list)
        for name in candidates:
            before = max(place for place in linear if place <= self._place[name])
            if math.prod(self._size(name)) > 1:
                stages[self._size(name), name in self._tokens and self._tokens[name].others].append(
                    name
                )
            elif math.prod(self._size(flow.nodes[before].outputs[0].name)) == 1:
                stages[before].append(name)
        if not is_transformer_like(flow):
            return [_narrowed(flow, names[-1], crossings, candidates) for names in stages.values()]
        attended = [
            blocks for names in stages.values() if (blocks := self._attention_inputs(names))
        ]
        # With no stages, as in ViT, each block is one. Its output is the next block's input.
        chosen = attended[0][1:] if len(attended) == 1 else []
        return chosen + [
            _narrowed(flow, self._before_a_norm(names), crossings, candidates)
            for names in stages.values()
        ]

    def _attention_inputs(self, stage: list[str]) -> list[str]:
        """The last of a stage's crossings before each attention that lies within it."""
        places = [self._place[name] for name in stage]
        within = [self._place[x.outputs[0].name] for x in attention_nodes(self._flow)]
        before = {bisect.bisect(places, at) - 1 for at in within if places[0] < at < places[-1]}
        return [stage[index] for index in sorted(before)]

    def _before_a_norm(self, stage: list[str]) -> str:
        """The stage's last residual sum, if only a normalisation follows it. Otherwise its last tensor."""
        flow = self._flow
        for name in reversed(stage):
            node = flow.producers[name]
            if node.op == "Add" and len(flow.data_inputs(node)) == 2:
                return name
            if node.op in operators.LINEAR | operators.ACTIVATIONS:
                break
        return stage[-1]

    def _is_candidate(self, name: str) -> bool:
        return name in self._allowed and _is_feature(self._flow, name)

    def _linear_places(self, tensor: str) -> list[int]:
        nodes = self._flow.leading_to(tensor)
        return [self._place[node.outputs[0].name] for node in nodes if node.op in operators.LINEAR]

    def _size(self, name: str) -> tuple[int, ...]:
        if name in self._tokens:
            return self._tokens[name].grid
        shape = self._flow.specs[name].shape
        return tuple(
            size for axis, size in enumerate(shape) if axis not in (0, self._axes.get(name))
        )

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(set(names), key=self._place.__getitem__)


def _is_feature(flow: Flow, name: str) -> bool:
    name = before_export(flow, name)
    if flow.producers[name].op in operators.COPIES | {"QuantizeLinear"}:
        return False
    origin = flow.producers.get(flow.origin(name, operators.CONVERSIONS))
    return origin is not None and origin.op not in NOT_FEATURES


def _is_activation(flow: Flow, name: str) -> bool:
    """Whether an activation gives the tensor: as an operator, written out, or within a quantizer."""
    node = flow.producers[before_export(flow, name)]
    if node.op == "Mul":
        return _is_self_gated(flow, node)
    if node.op == "QLinearConv":
        return is_clamped(node)
    if flow.quantized and _is_feature(flow, name):
        return float_operator(flow, name) in operators.ACTIVATIONS
    return node.op in operators.ACTIVATIONS


def _is_a_factor(flow: Flow, name: str, activations: Container[str]) -> bool:
    """Whether a tensor is read only by the products that are among these activations."""
    readers = flow.consumers[name]
    return bool(readers) and all(
        node.op == "Mul" and node.outputs[0].name in activations for node in readers
    )


def _is_self_gated(flow: Flow, product: gs.Node) -> bool:
    """Whether a Mul is x * f(x) for a pointwise f, or is that times a constant."""
    factors = flow.data_inputs(product)
    if len(factors) == 2:
        return bool(_pointwise_sources(flow, factors[0]) & _pointwise_sources(flow, factors[1]))
    earlier = flow.producers.get(factors[0])
    return earlier is not None and earlier.op == "Mul" and _is_self_gated(flow, earlier)


def _pointwise_sources(flow: Flow, name: str) -> set[str]:
    """The tensor, and all that it is computed from value by value."""
    sources = {name}
    pending = [name]
    while pending:
        node = flow.producers.get(pending.pop())
        if node is not None and node.op in POINTWISE:
            pending += set(flow.data_inputs(node)) - sources
            sources.update(flow.data_inputs(node))
    return sources


def _narrowed(flow: Flow, name: str, crossings: list[str], candidates: list[str]) -> str:
    """In an inverted bottleneck, the narrow tensor that the wide one is made from."""
    readers = _readers(flow, name)
    if not (len(readers) == 1 and _is_depthwise(flow, readers[0])):
        return name
    widening = [node for node in flow.leading_to(name) if node.op in operators.LINEAR][-1]
    if widening.op not in operators.CONVOLUTIONS:
        return name
    narrow = widening.inputs[0].name
    widens = flow.shape(widening.outputs[0])[1] > flow.specs[narrow].shape[1]
    if not (widens and narrow in crossings):
        return name
    earlier = (narrow, flow.origin(narrow, operators.CONVERSIONS | {"Transpose", "Pad"}))
    return next((tensor for tensor in earlier if tensor in candidates), name)


def _readers(flow: Flow, name: str) -> list[gs.Node]:
    """A tensor's consumers, looking through padding, transposes and conversions."""
    found = []
    for node in flow.consumers[name]:
        through = node.op in operators.CONVERSIONS | {"Transpose", "Pad"}
        found += _readers(flow, node.outputs[0].name) if through else [node]
    return found


def _is_depthwise(flow: Flow, node: gs.Node) -> bool:
    groups = node.attrs.get("group", 1)
    return node.op in operators.CONVOLUTIONS and 1 < groups == flow.shape(node.inputs[0])[1]
