"""Choose the default layers from the graph's structure alone."""

import itertools
import math
from collections.abc import Container, Mapping

import onnx_graphsurgeon as gs

from weaklink_service.graph import operators
from weaklink_service.graph.edit import writes
from weaklink_service.graph.flow import Flow

NOT_FEATURES = operators.POOLS | operators.MOVES


def default_layers(
    flow: Flow, scores: str, axes: Mapping[str, int], allowed: Container[str]
) -> list[str]:
    """The last crossing at each spatial size, and each hidden dense activation."""
    nodes = flow.leading_to(scores)
    place = {name: index for index, node in enumerate(nodes) for name in writes(node)}
    linear = [index for index, node in enumerate(nodes) if node.op in operators.LINEAR]
    crossings = flow.crossings(scores)
    candidates = [
        name
        for name in crossings
        if name in allowed
        and linear
        and linear[0] <= place[name] < linear[-1]
        and _is_feature(flow, name)
    ]
    last: dict[object, str] = {}
    for name in candidates:
        size = _spatial_size(flow, name, axes)
        before = max(index for index in linear if index <= place[name])
        if math.prod(size) > 1:
            last[size] = name
        elif math.prod(_spatial_size(flow, nodes[before].outputs[0].name, axes)) == 1:
            last[before] = name
    chosen = {_narrowed(flow, name, crossings, candidates) for name in last.values()}
    return sorted(chosen, key=place.__getitem__)


def block_layers(flow: Flow, axes: Mapping[str, int], allowed: Container[str]) -> list[str]:
    """Each block's last activation, for networks whose skips leave no crossings."""
    activations = [
        name
        for node in flow.nodes
        for name in writes(node)
        if node.op in operators.ACTIVATIONS and name in allowed and name not in flow.outputs
    ]
    blocks = itertools.groupby(activations, lambda name: _spatial_size(flow, name, axes))
    return [list(names)[-1] for _, names in blocks]


def _spatial_size(flow: Flow, name: str, axes: Mapping[str, int]) -> tuple[int, ...]:
    shape = flow.specs[name].shape
    return tuple(size for axis, size in enumerate(shape) if axis not in (0, axes.get(name)))


def _is_feature(flow: Flow, name: str) -> bool:
    if flow.producers[name].op in operators.COPIES | {"QuantizeLinear"}:
        return False
    origin = flow.producers.get(flow.origin(name, operators.CONVERSIONS))
    return origin is not None and origin.op not in NOT_FEATURES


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
