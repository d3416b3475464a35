"""Find each tensor's channel axis by tracing it from the convolutions, since sizes can coincide."""

import math

import onnx_graphsurgeon as gs

from weaklink_service.graph import operators
from weaklink_service.graph.edit import writes
from weaklink_service.graph.flow import Flow

Shape = tuple[int, ...]


def channel_axes(flow: Flow) -> dict[str, int]:
    """The axis of every tensor for which one can be traced."""
    axes = {name: 1 for name, spec in flow.specs.items() if spec.shape[:-1] == (flow.batch,)}
    for node in flow.nodes:
        if node.op in operators.CONVOLUTIONS:
            # ONNX Runtime's optimiser moves a quantized convolution's channels to the end.
            is_last = node.attrs.get("channels_last")
            axis = len(flow.shape(node.outputs[0])) - 1 if is_last else 1
            axes[node.inputs[0].name] = axes[node.outputs[0].name] = axis
    for node in flow.nodes:
        if node.op in operators.DENSE and isinstance(node.inputs[1], gs.Constant):
            axes.setdefault(node.outputs[0].name, len(flow.shape(node.outputs[0])) - 1)
    links = [
        (node, before, after)
        for node in flow.nodes
        for before in flow.data_inputs(node)
        for after in writes(node)
        if node.op not in operators.LINEAR and before in flow.specs and after in flow.specs
    ]

    def carry(node: gs.Node, known: str, other: str, forward: bool) -> None:
        if known in axes and other not in axes:
            shapes = flow.specs[known].shape, flow.specs[other].shape
            if axis := _across(node, axes[known], *shapes, forward):
                axes[other] = axis

    for _ in range(2):
        for node, before, after in links:
            carry(node, before, after, forward=True)
        for node, before, after in reversed(links):
            carry(node, after, before, forward=False)
    return axes


def _across(node: gs.Node, axis: int, known: Shape, other: Shape, forward: bool) -> int | None:
    if node.op == "Transpose":
        order = list(node.attrs.get("perm", range(len(known))[::-1]))
        return int(order.index(axis) if forward else order[axis])
    if node.op in operators.RESHAPES:
        fits = [index for index in range(1, len(other)) if other[index] == known[axis]]
        # A lone channel can be moved by a reshape; more of them keep their place in memory.
        aligned = [index for index in fits if math.prod(other[:index]) == math.prod(known[:axis])]
        return next(iter(aligned or (fits[::-1] if known[axis] == 1 else [])), None)
    return axis if len(known) == len(other) else None
