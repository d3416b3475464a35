"""Refuse a model whose BatchNorm was exported in training mode."""

import onnx_graphsurgeon as gs

from weaklink_service.errors import InputError
from weaklink_service.graph.edit import constant, writes
from weaklink_service.graph.flow import Flow


def require_evaluation_mode(flow: Flow) -> None:
    found = [node.outputs[0].name for node in flow.nodes if _uses_batch_statistics(flow, node)]
    if found:
        raise InputError(
            f"The model's BatchNormalization is in training mode (at {found[0]!r}): it normalises "
            "by each batch's own statistics, so an image's result depends on its batch. Export it "
            "in evaluation mode: model.eval() in PyTorch, or training=False in Keras."
        )


def _uses_batch_statistics(flow: Flow, node: gs.Node) -> bool:
    if node.op == "BatchNormalization":
        # Before opset 14, only the further outputs say so.
        return bool(node.attrs.get("training_mode")) or len(writes(node)) > 1
    if node.op != "ReduceMean":
        return False
    # Written out, it takes the mean of a square across the batch, and keeps the channels.
    axes = constant(node.inputs[1]) if len(node.inputs) > 1 else node.attrs.get("axes")
    square = flow.producers.get(node.inputs[0].name)
    if axes is None or square is None:
        return False
    squares = square.op == "Pow" or (square.op == "Mul" and square.inputs[0] is square.inputs[1])
    return squares and 0 in axes and len(axes) == len(flow.shape(node.inputs[0])) - 1
