"""Reduce scores on the device, so that only three numbers a row come back."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from weaklink_service.graph.edit import Emitter
from weaklink_service.graph.head import Head
from weaklink_service.graph.program import Spec

_OPSET = gs.Graph(opset=13, import_domains=[onnx.helper.make_opsetid("", 13)], ir_version=7)


def find_winner(logits: Spec, head: Head) -> gs.Graph:
    """(logits, tolerance, classes) -> (winner, contenders, log-probability of each row's class).

    `contenders` counts the classes within `tolerance` of the winner, relative to the largest
    logit or to 1. It is 1 for a clear result, and NaN if any logit is not finite. A single
    logit is set against the head's threshold.
    """
    emit = Emitter(_OPSET)
    given = emit.input(logits.dtype, ["rows", *logits.shape[1:]])
    tolerance = emit.input(np.float32, [1])
    classes = emit.input(np.int64, ["rows"])
    x = emit.reshape(emit.cast(given, np.float32), -1, head.width)
    poison = emit("Mul", emit.reduce("ReduceSum", x, [1]), np.float32(0))
    if head.width == 1:
        level = emit("Add", emit("Mul", x, np.float32(0)), np.float32(head.logit_threshold))
        x = emit("Concat", level, x, axis=1)
    are_probabilities = head.probabilities and head.logits == head.scores
    logs = emit("Log", emit("Max", x, np.float32(1e-30))) if are_probabilities else x
    if head.rule.sign < 0:
        x = emit("Neg", x)
        logs = emit("Neg", logs)
    own = emit(
        "GatherElements", emit("LogSoftmax", logs, axis=1), emit.reshape(classes, -1, 1), axis=1
    )
    scale = emit("Max", emit.reduce("ReduceMax", emit("Abs", x), [1], keep=True), np.float32(1))
    bar = emit("Sub", emit.reduce("ReduceMax", x, [1], keep=True), emit("Mul", scale, tolerance))
    close = emit.reduce("ReduceSum", emit.cast(emit("GreaterOrEqual", x, bar), np.float32), [1])
    winner = emit("ArgMax", x, axis=1, keepdims=0)
    return emit.finish([winner, emit("Add", close, poison), emit.reshape(own, -1)])
