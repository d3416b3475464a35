"""The part of a model between some masked layers and some later tensors."""

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter, reached_from, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.mask import suppress


def branch(
    flow: Flow, layers: Sequence[Layer], targets: Sequence[str]
) -> tuple[gs.Graph, list[str]]:
    """The graph, and the clean tensors that it takes. After those come each `keep` and `fill`."""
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
    masks = {
        x.tensor: (x, *(emit.input(np.float32, [1, x.channels]) for _ in range(2))) for x in layers
    }

    def mask(names: Sequence[str]) -> None:
        for name in filter(masks.__contains__, names):
            whole = emit.tensors[name]
            layer, keep, fill = masks[name]
            emit.tensors[name] = suppress(emit, whole, layer, keep, fill, any_factor=True)
            # Subgraphs find a tensor by its name, so the masked one takes it.
            whole.name = emit.tensors[name].name
            emit.tensors[name].name = name

    mask(inputs)
    for node in nodes:
        emit.copy(node)
        mask(writes(node))
    return emit.finish(emit.tensors[name] for name in targets), inputs
