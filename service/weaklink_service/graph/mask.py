"""Suppression as a graph: y = x * keep + fill, where fill is zero on the channels that stay."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter, fresh_name
from weaklink_service.graph.layers import Layer


def suppress(
    emit: Emitter,
    x: gs.Tensor,
    layer: Layer,
    keep: gs.Tensor,
    fill: gs.Tensor,
    any_factor: bool = False,
) -> gs.Tensor:
    """`keep` and `fill` are float32 [rows, channels]; one row serves a whole batch.

    With `any_factor`, `keep` need not be 0 or 1, and an integer layer rounds and saturates as its
    quantizer does.
    """
    dtype = layer.spec.dtype
    keep, fill = (emit.reshape(mask, *layer.along_channels) for mask in (keep, fill))
    if dtype.kind != "f":
        values = emit("Add", emit("Mul", emit.cast(x, np.float32), keep), fill)
        if any_factor:
            values = emit("Floor", emit("Add", values, np.float32(0.5)))
            values = emit("Max", values, np.float32(np.iinfo(dtype).min))
            values = emit("Min", values, np.float32(np.iinfo(dtype).max))
        return emit.cast(values, dtype)
    if dtype != np.float32:
        keep = emit.cast(keep, dtype)
        fill = emit.cast(fill, dtype)
    return emit("Add", emit("Mul", x, keep), fill)


def statistics(emit: Emitter, x: gs.Tensor, layer: Layer) -> gs.Tensor:
    """Sum, absolute sum and sum of squares about zero: [3 * batch, channels]."""
    shape = layer.spec.shape
    x = emit.cast(x, np.float32)
    if layer.zero:
        x = emit("Sub", x, np.float32(layer.zero))
    if math.prod(shape[layer.axis + 1 :]) == 1:
        x = emit.reshape(x, shape[0], -1, layer.channels)
        axes = [1]
    elif layer.axis == 1:
        x = emit.reshape(x, shape[0], layer.channels, -1)
        axes = [2]
    else:
        axes = [axis for axis in range(1, len(shape)) if axis != layer.axis]
    reductions = [
        emit.reduce("ReduceSum", x, axes),
        emit.reduce("ReduceSum", emit("Abs", x), axes),
        emit.reduce("ReduceSum", emit("Mul", x, x), axes),
    ]
    return emit("Concat", *reductions, axis=0)


def masked(graph: gs.Graph, layers: Sequence[Layer]) -> Emitter:
    """The whole graph. After the image, its inputs are each layer's `keep` and `fill` in turn."""
    emit = Emitter(graph)
    image = graph.inputs[0]
    emit.input(image.dtype, [], image.name).shape = image.shape
    masks = {
        layer.tensor: (layer, [emit.input(np.float32, [1, layer.channels]) for _ in range(2)])
        for layer in layers
    }
    for node in graph.nodes:
        copied = emit.copy(node)
        for output in [output for output in copied.outputs if output.name in masks]:
            # The suppressed tensor takes over the name, so that every consumer reads it.
            name = output.name
            output.name = fresh_name()
            layer, (keep, fill) = masks.pop(name)
            emit.tensors[name] = suppress(emit, output, layer, keep, fill)
            emit.tensors[name].name = name
    return emit
