"""A transformer's tensors have a row of tokens where a CNN's have a map. Find where those lie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from weaklink_service.graph import operators
from weaklink_service.graph.edit import constant, writes
from weaklink_service.graph.flow import Flow

PRODUCTS = frozenset({"MatMul", "FusedMatMul", "QLinearMatMul", "MatMulInteger", "Einsum"})
FUSED_ATTENTION = frozenset({"Attention", "MultiHeadAttention"})
LAYER_NORMS = frozenset({"LayerNormalization", "RMSNormalization", "SkipLayerNormalization"})


@dataclass(frozen=True)
class Tokens:
    # The height and width of the image's patches, which go row by row.
    grid: tuple[int, ...]
    # The place of the first patch, and how many tokens, such as a class token, are no patch.
    first: int = 0
    others: int = 0


def attention_nodes(flow: Flow) -> list[gs.Node]:
    """The softmaxes whose result is multiplied with values, and the operators that do all that."""

    def weighs_values(tensor: str) -> bool:
        return any(
            len(flow.data_inputs(node)) > 1
            if node.op in PRODUCTS
            else node.op in operators.CONVERSIONS | operators.MOVES | {"Where"}
            and weighs_values(node.outputs[0].name)
            for node in flow.consumers[tensor]
        )

    return [
        node
        for node in flow.nodes
        if node.op in FUSED_ATTENTION
        or (node.op == "Softmax" and weighs_values(node.outputs[0].name))
    ]


def is_transformer_like(flow: Flow) -> bool:
    """ConvNeXt has no attention, and is laid out as a transformer is. Old opsets spell out its norm."""
    has_norm = any(
        node.op in LAYER_NORMS
        or (
            node.op == "Pow"
            and any(x.op == "ReduceMean" for x in flow.consumers[node.outputs[0].name])
        )
        for node in flow.nodes
    )
    return has_norm or any(node.op == "Softmax" for node in attention_nodes(flow))


def token_layouts(flow: Flow, axes: Mapping[str, int]) -> dict[str, Tokens]:
    """For each tensor of [batch, tokens, channels] whose tokens are the cells of an earlier map."""
    if not is_transformer_like(flow):
        return {}
    by_count: dict[int, Tokens] = {}
    layouts = {}
    queries = _query_tensors(flow)
    for node in flow.nodes:
        name = node.outputs[0].name
        shape = flow.specs[name].shape if name in flow.specs else ()
        if node.op in operators.CONVOLUTIONS and len(shape) == 4:
            # Merging patches halves each side, and no convolution shows it.
            for halvings in range(max(shape[2:]).bit_length()):
                grid = tuple(math.ceil(side / 2**halvings) for side in shape[2:])
                by_count.setdefault(math.prod(grid), Tokens(grid))
            by_count[math.prod(shape[2:])] = Tokens(shape[2:])
        elif len(shape) == 3 and shape[0] == flow.batch and axes.get(name) == 2:
            if node.op == "Concat" and (extended := _extended(flow, node, by_count)):
                by_count[shape[1]] = extended
            if shape[1] > 1 and shape[1] in by_count and name not in queries:
                layouts[name] = by_count[shape[1]]
    return layouts


def _query_tensors(flow: Flow) -> set[str]:
    """Those whose rows are learned queries, as in DETR's decoder, and so no places in the image.

    A product's rows are those of its first operand.
    """
    of_the_image = {flow.input}
    for node in flow.nodes:
        takes_first_rows = node.op in (PRODUCTS - {"Einsum"}) | FUSED_ATTENTION
        sources = [node.inputs[0].name] if takes_first_rows else flow.data_inputs(node)
        if of_the_image.intersection(sources):
            of_the_image.update(writes(node))
    return flow.producers.keys() - of_the_image


def _extended(flow: Flow, node: gs.Node, by_count: Mapping[int, Tokens]) -> Tokens | None:
    """The layout after learned tokens are joined to the patches."""
    counts = [flow.shape(part)[1] for part in node.inputs]
    varying = [place for place, part in enumerate(node.inputs) if constant(part) is None]
    if node.attrs["axis"] % 3 != 1 or len(varying) != 1 or counts[varying[0]] not in by_count:
        return None
    (place,) = varying
    earlier = by_count[counts[place]]
    added = sum(counts) - counts[place]
    return Tokens(earlier.grid, earlier.first + sum(counts[:place]), earlier.others + added)
