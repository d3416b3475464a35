"""Grad-CAM of a classifier's top class, as a graph that reads the tensors of the forward pass."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.exports import MAP_OUTPUT
from weaklink_service.autodiff.builder import OPSET, Evaluate, saved_row
from weaklink_service.autodiff.driver import differentiate
from weaklink_service.graph.edit import Emitter, ints
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.head import Head
from weaklink_service.graph.layers import Layer


def class_map_graph(
    flow: Flow, head: Head, layer: Layer, evaluate: Evaluate
) -> tuple[gs.Graph, bool]:
    """The graph, and whether it is right for any number of rows.

    Its inputs have the names of the model's tensors. It gives [rows, 1, *the layer's size].
    """
    made = differentiate(flow, [head.logits], [layer.tensor], evaluate)
    emit = Emitter(OPSET)
    forward = {}
    for name in dict.fromkeys([*made.saved, layer.tensor]):
        spec = flow.specs[name]
        given = emit.input(spec.dtype, [f"{name}_{axis}" for axis in range(len(spec.shape))], name)
        forward[name] = emit.reshape(emit.cast(given, np.float32), -1, *saved_row(flow, name))

    seed = _top_class(emit, head, emit.reshape(forward[head.logits], 0, -1))
    feeds = [emit.reshape(seed, -1, *saved_row(flow, head.logits)), *map(forward.get, made.saved)]
    emit.tensors |= {x.name: feed for x, feed in zip(made.backward.inputs, feeds, strict=True)}
    for node in made.backward.nodes:
        emit.copy(node)
    slopes = emit.tensors[made.backward.outputs[1].name]

    weights = emit.reduce("ReduceMean", _by_channel(emit, layer, slopes), [2], keep=True)
    weighed = emit("Mul", _by_channel(emit, layer, forward[layer.tensor]), weights)
    total = emit.reduce("ReduceSum", weighed, [1], keep=True)
    if layer.tokens:
        first = layer.tokens.first
        total = emit("Slice", total, ints(first), ints(first + math.prod(layer.size)), ints(2))
    result = emit("Relu", emit.reshape(total, -1, 1, *layer.size))
    result.name = MAP_OUTPUT
    result.dtype = np.dtype(np.float32)
    result.shape = ["rows", 1, *layer.size]
    return emit.finish([result]), made.batches


def _top_class(emit: Emitter, head: Head, logits: gs.Tensor) -> gs.Tensor:
    """The weights that pick its logit. A single logit speaks for one class, and against the other."""
    if head.width == 1:
        is_above = emit.cast(emit("Greater", logits, np.float32(head.logit_threshold)), np.float32)
        return emit("Sub", emit("Add", is_above, is_above), np.float32(1))
    sign = np.float32(head.rule.sign)
    top = emit("ArgMax", emit("Mul", logits, sign), axis=1)
    is_top = emit("Equal", emit.cast(top, np.int32), np.arange(head.width, dtype=np.int32))
    return emit("Mul", emit.cast(is_top, np.float32), sign)


def _by_channel(emit: Emitter, layer: Layer, x: gs.Tensor) -> gs.Tensor:
    """[rows, channels, positions]"""
    others = [axis for axis in range(1, len(layer.spec.shape)) if axis != layer.axis]
    return emit.reshape(emit("Transpose", x, perm=[0, layer.axis, *others]), 0, 0, -1)
