"""Measure what a convolution or a pool does along one axis, by running it on an identity.

ONNX Runtime places `auto_pad` otherwise than ONNX describes, where a stride is longer than the
kernel or a pool is dilated. A gradient must be that of what really runs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.autodiff.builder import Builder
from weaklink_service.graph.edit import Emitter
from weaklink_service.graph.window import Window, window_of

# With these values on an axis of size 1, an operator leaves that axis alone. The dilations stay as
# they are, since they choose which of ONNX Runtime's kernels runs.
NEUTRAL = {"kernel_shape": 1, "strides": 1, "pads": 0, "output_padding": 0, "output_shape": 1}


def matrix_along(b: Builder, node: gs.Node, axis: int, filters: Sequence[Array] = ()) -> Array:
    """The operator on one channel, along one of the spatial axes: [outputs, inputs]."""
    sizes = b.shape(node.inputs[0])[2:]
    rank = len(sizes)
    attrs = {name: value for name, value in node.attrs.items() if name != "group"}
    for name in attrs.keys() & NEUTRAL:
        attrs[name] = [
            value if place % rank == axis else NEUTRAL[name]
            for place, value in enumerate(attrs[name][-rank:] if name != "pads" else attrs[name])
        ]
    size = sizes[axis]
    identity = _along(np.eye(size), axis, rank)
    emit = Emitter(b.flow.graph)
    x = emit.input(np.float32, ["rows", "channels", *(f"size{i}" for i in range(rank))])
    y = emit(node.op, x, *(_along(taps[None], axis, rank) for taps in filters), **attrs)
    return b.evaluate(emit.finish([y]), identity).reshape(size, -1).T


def _along(rows: Array, axis: int, rank: int) -> Array:
    """[rows, values] -> [rows, 1, *spatial], with the values along one axis."""
    spatial = [-1 if other == axis else 1 for other in range(rank)]
    return rows.astype(np.float32).reshape(len(rows), 1, *spatial)


def convolution_window(b: Builder, node: gs.Node, taps: Sequence[int]) -> Window:
    """Of a Conv; or for a ConvTranspose, of the convolution that it is the transpose of."""
    is_transposed = node.op == "ConvTranspose"
    sizes = np.array(b.shape(node.inputs[0])[2:])
    outputs = np.array(b.shape(node.outputs[0])[2:])
    if is_transposed:
        sizes, outputs = outputs, sizes
    window = window_of(node, sizes, outputs, taps)
    if node.attrs.get("auto_pad", "NOTSET") == "NOTSET" and "output_shape" not in node.attrs:
        return window

    def padding_before(axis: int) -> int:
        """The taps are numbered from 1, so any entry of the matrix says which tap fell where."""
        matrix = matrix_along(b, node, axis, [np.arange(1, taps[axis] + 1)])
        matrix = matrix.T if is_transposed else matrix
        output, place = np.unravel_index(matrix.argmax(), matrix.shape)
        tap = round(matrix[output, place]) - 1
        return int(output * window.strides[axis] + tap * window.dilations[axis] - place)

    before = np.array([padding_before(axis) for axis in range(len(taps))])
    total = (outputs - 1) * window.strides + window.span - sizes
    return replace(window, before=before, after=total - before)
