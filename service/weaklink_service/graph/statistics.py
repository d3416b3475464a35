"""Sum up each channel of a layer within the graph, so that the layer need not leave the device."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter
from weaklink_service.graph.layers import Layer


def statistics(emit: Emitter, x: gs.Tensor, layer: Layer) -> gs.Tensor:
    """Give each channel's sum, absolute sum and sum of squares about zero: [3 * batch, channels]."""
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
