"""Reduce scores on the device, so that only two numbers a row come back."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter
from weaklink_service.graph.head import Head
from weaklink_service.graph.program import Spec

_OPSET = gs.Graph(opset=13, import_domains=[onnx.helper.make_opsetid("", 13)], ir_version=7)


def find_winner(logits: Spec, head: Head) -> gs.Graph:
    """(logits, tolerance) -> (winner, contenders).

    `contenders` counts the classes within `tolerance` of the winner, relative to the largest
    logit or to 1. It is 1 for a clear result, and NaN if any logit is not finite. A single
    logit is set against the head's threshold.
    """
    emit = Emitter(_OPSET)
    given = emit.input(logits.dtype, ["rows", *logits.shape[1:]])
    tolerance = emit.input(np.float32, [1])
    x = emit.reshape(emit.cast(given, np.float32), -1, head.width)
    poison = emit("Mul", emit.reduce("ReduceSum", x, [1]), np.float32(0))
    if head.width == 1:
        level = emit("Add", emit("Mul", x, np.float32(0)), np.float32(head.logit_threshold))
        x = emit("Concat", level, x, axis=1)
    if head.rule.sign < 0:
        x = emit("Neg", x)
    scale = emit("Max", emit.reduce("ReduceMax", emit("Abs", x), [1], keep=True), np.float32(1))
    bar = emit("Sub", emit.reduce("ReduceMax", x, [1], keep=True), emit("Mul", scale, tolerance))
    close = emit.reduce("ReduceSum", emit.cast(emit("GreaterOrEqual", x, bar), np.float32), [1])
    return emit.finish([emit("ArgMax", x, axis=1, keepdims=0), emit("Add", close, poison)])
