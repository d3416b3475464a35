"""The model with a gain on some layers, in a form that has gradients for each `keep` and `fill`.

A gradient's graph has one input. So each row of it holds an image, and then each layer's `keep` and
`fill`, and the graph begins by taking that row apart.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import Emitter, ints, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.intervention import (
    Intervention,
    Kind,
    Site,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec

FLOAT = np.dtype(np.float32)
# From this opset on, Slice takes its bounds as inputs.
SLICE_INPUTS = 10


@dataclass(frozen=True)
class Gained:
    flow: Flow
    layers: tuple[Layer, ...]
    # The tensors of each layer's `keep` and `fill`, in turn.
    masks: list[str]

    def packed(self, images: Array, gains: Sequence[Intervention] = ()) -> Array:
        """Make the graph's input, with one gain for each layer in turn or with none at all."""
        changes = gains or map(Intervention.untouched, self.layers)
        row = np.concatenate([x.ravel() for change in changes for x in change.feeds(Kind.GAIN)])
        parts = [images.reshape(len(images), -1), np.broadcast_to(row, (len(images), len(row)))]
        return np.concatenate(parts, axis=1, dtype=FLOAT)


def with_gains(flow: Flow, layers: Sequence[Layer], end: str) -> Gained:
    emit = Emitter(flow.graph)
    specs = dict(flow.specs)
    image = specs[flow.input]
    width = math.prod(image.shape[1:]) + 2 * sum(layer.channels for layer in layers)
    taken = 0

    def noted(
        tensor: gs.Variable, shape: Sequence[int], dtype: np.dtype[np.generic]
    ) -> gs.Variable:
        specs[tensor.name] = Spec((flow.batch, *shape), dtype)
        return tensor

    def next_part(shape: Sequence[int], dtype: np.dtype[np.generic]) -> gs.Variable:
        nonlocal taken
        start = taken
        taken += math.prod(shape)
        if flow.graph.opset < SLICE_INPUTS:
            part = emit("Slice", row, starts=[start], ends=[taken], axes=[1])
        else:
            part = emit("Slice", row, ints(start), ints(taken), ints(1))
        shaped = noted(emit.reshape(noted(part, [taken - start], FLOAT), -1, *shape), shape, FLOAT)
        return noted(emit.cast(shaped, dtype), shape, dtype)

    row = noted(emit.input(FLOAT, [flow.batch, width]), [width], FLOAT)
    emit.tensors[flow.input] = next_part(image.shape[1:], image.dtype)
    sites = {}
    for layer in layers:
        # An integer layer has no gradient, so it needs no float32 copy to be refused.
        dtype = layer.spec.dtype
        keep = next_part(layer.along_channels[1:], dtype)
        fill = next_part(layer.along_channels[1:], dtype)
        sites[layer.tensor] = Site(layer, Kind.GAIN, keep, fill, dtype)
    for node in flow.leading_to(end):
        emit.copy(node)
        for tensor in filter(sites.__contains__, writes(node)):
            first_new = len(emit.graph.nodes)
            sites[tensor].insert(emit)
            for added in emit.graph.nodes[first_new:]:
                # All that a site makes, and the original that it renames, have the layer's shape.
                specs |= dict.fromkeys([added.inputs[0].name, *writes(added)], specs[tensor])

    # Only the shapes and types of what a run gives are read, so nothing has to be run.
    blank = {x: np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for x, spec in specs.items()}
    names = [mask.name for site in sites.values() for mask in (site.keep, site.fill)]
    return Gained(Flow(emit.finish([emit.tensors[end]]), blank), tuple(layers), names)
