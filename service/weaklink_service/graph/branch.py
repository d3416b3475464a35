"""The part of a model between some changed layers and some later tensors."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter, reached_from, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.intervention import (
    Kind,
    add_sites,
    insert_sites,
)
from weaklink_service.graph.layers import Layer


def branch(
    flow: Flow, layers: Sequence[Layer], targets: Sequence[str], kind: Kind
) -> tuple[gs.Graph, list[str]]:
    """Build the graph, and list the clean tensors that it takes before each `keep` and `fill`."""
    changed = reached_from(flow.nodes, (layer.tensor for layer in layers))
    nodes = [
        node for node in flow.leading_to(*targets) if changed.intersection(flow.data_inputs(node))
    ]
    made = {name for node in nodes for name in writes(node)}
    read = [*(name for node in nodes for name in flow.data_inputs(node)), *targets]
    inputs = [name for name in dict.fromkeys(read) if name not in made]

    emit = Emitter(flow.graph)
    for name in inputs:
        emit.input(flow.specs[name].dtype, flow.specs[name].shape, name)
    sites = add_sites(emit, layers, kind)
    insert_sites(emit, sites, inputs)
    for node in nodes:
        emit.copy(node)
        insert_sites(emit, sites, writes(node))
    return emit.finish(emit.tensors[name] for name in targets), inputs
