"""Rules for operators that move values and compute none."""

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.autodiff.builder import Builder
from weaklink_service.graph.edit import ints


def _picked(b: Builder, node: gs.Node, grad: gs.Tensor, picks: dict[int, Array]) -> gs.Tensor:
    """For y = x[picks], along some axes."""
    sizes = b.shape(node.inputs[0])
    shape = [len(picks[axis]) if axis in picks else size for axis, size in enumerate(sizes)]
    grad = b.reshape(grad, -1, *shape[1:])
    for axis, own in picks.items():
        grad = b.picked(grad, shape, axis, own, sizes[axis])
        shape[axis] = sizes[axis]
    return grad


def reshape(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    b.fixed(node, 1)
    return b.like(grad, node.inputs[0])


def transpose(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    order = node.attrs.get("perm", range(len(b.shape(node.inputs[0])))[::-1])
    if order[0] != 0:
        b.uses_first_axis()
    return b("Transpose", grad, perm=np.argsort(order).tolist())


def concat(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    if (axis := node.attrs["axis"] % len(b.shape(node.outputs[0]))) == 0:
        b.uses_first_axis()
    ends = np.cumsum([0, *(b.shape(x)[axis] for x in node.inputs)])
    return b("Slice", grad, ints(ends[wrt]), ints(ends[wrt + 1]), ints(axis))


def split(b: Builder, node: gs.Node, grad: gs.Tensor, output: int) -> gs.Tensor:
    """The driver calls it once for each output, and passes that output's number."""
    shape = b.shape(node.inputs[0])
    axis = node.attrs.get("axis", 0) % len(shape)
    sizes = b.fixed(node, 1, "split")
    sizes = [-(-shape[axis] // len(node.outputs))] * len(node.outputs) if sizes is None else sizes
    start = sum(sizes[:output])
    return _picked(b, node, grad, {axis: np.arange(shape[axis])[start : start + sizes[output]]})


def slice_of(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    shape = b.shape(node.inputs[0])
    starts = b.fixed(node, 1, "starts")
    ends = b.fixed(node, 2, "ends")
    axes = b.fixed(node, 3, "axes", range(len(starts)))
    steps = b.fixed(node, 4, "", [1] * len(starts))
    parts = zip(axes, starts, ends, steps, strict=True)
    return _picked(
        b,
        node,
        grad,
        {axis % len(shape): np.arange(shape[axis])[slice(*part)] for axis, *part in parts},
    )


def gather(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    shape = b.shape(node.inputs[0])
    axis = node.attrs.get("axis", 0)
    return _picked(b, node, grad, {axis % len(shape): b.fixed(node, 1).reshape(-1) % shape[axis]})


def tile(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    pairs = enumerate(zip(b.shape(node.inputs[0]), b.fixed(node, 1), strict=True))
    return _picked(b, node, grad, {axis: np.tile(np.arange(size), n) for axis, (size, n) in pairs})


def pad(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """Padding the positions' own numbers shows where each output comes from."""
    shape = b.shape(node.inputs[0])
    mode = node.attrs.get("mode", "constant")
    picks = {}
    b.fixed(node, 2)
    margins = np.reshape(b.fixed(node, 1, "pads"), (2, -1)).T
    for axis, (before, after) in zip(b.fixed(node, 3, "", range(len(shape))), margins, strict=True):
        kept = np.arange(1, shape[axis] + 1)[max(-before, 0) : shape[axis] - max(-after, 0)]
        picks[axis % len(shape)] = np.pad(kept, (max(before, 0), max(after, 0)), mode) - 1
    return _picked(b, node, grad, picks)
