"""The model with y = x * keep + fill after some layers, in a form that has gradients for both.

A gradient's graph has one input. So each row of it holds an image, and then each layer's `keep` and
`fill`, and the graph begins by taking that row apart.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import Emitter, fresh_name, ints
from weaklink_service.graph.flow import Flow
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

    def packed(self, images: Array, masks: Sequence[Array] = ()) -> Array:
        """`masks` are [channels] each. With none, the layers are untouched."""
        untouched = (np.full(x.channels, value) for x in self.layers for value in (1, 0))
        row = np.concatenate([*(masks or untouched)])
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
    masks = {
        x.tensor: [next_part(x.along_channels[1:], x.spec.dtype) for _ in range(2)] for x in layers
    }
    for node in flow.leading_to(end):
        for whole in [x for x in emit.copy(node).outputs if x.name in masks]:
            # The scaled tensor takes over the name, so that every consumer reads it.
            name = whole.name
            whole.name = fresh_name()
            keep, fill = masks[name]
            kept = emit("Mul", whole, keep)
            specs[whole.name] = specs[kept.name] = specs[name]
            emit.tensors[name] = emit("Add", kept, fill)
            emit.tensors[name].name = name

    # Only the shapes and types of what a run gives are read, so nothing has to be run.
    blank = {x: np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for x, spec in specs.items()}
    names = [mask.name for pair in masks.values() for mask in pair]
    return Gained(Flow(emit.finish([emit.tensors[end]]), blank), tuple(layers), names)
