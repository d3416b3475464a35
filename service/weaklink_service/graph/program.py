"""A graph in the form that a session takes, and the types that the graph code shares."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.ir.tensor import LazyValues

from weaklink_proto.tensors import DTYPES, Array
from weaklink_service.graph.edit import AS_INFERRED, fresh_name, ints, is_pinned

# Weights above this size travel beside the protobuf, so that building a session copies none.
LARGE_BYTES = 1 << 16


@dataclass(frozen=True)
class Spec:
    """A tensor's shape, batch axis included, and type."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize


@dataclass(frozen=True)
class Program:
    model: bytes
    weights: dict[str, Array]

    @property
    def is_float16(self) -> bool:
        """Whether it has large weights, and all are float16."""
        return {values.dtype.name for values in self.weights.values()} == {"float16"}


def is_large(values: Array) -> bool:
    return values.nbytes > LARGE_BYTES and values.dtype.name in DTYPES


def placeholder(name: str, values: Array) -> onnx.TensorProto:
    """An initializer whose values the session is given separately."""
    return onnx.TensorProto(
        name=name,
        dims=values.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(values.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="in-memory")],
    )


def export(graph: gs.Graph) -> Program:
    graph = graph.copy()
    graph.nodes = [stated for node in graph.nodes for stated in _with_real_shapes(node)]
    weights = {}
    for name, tensor in graph.tensors().items():
        if isinstance(tensor, gs.Constant) and is_large(tensor.values):
            weights[name] = np.ascontiguousarray(tensor.values)
            tensor.values = LazyValues(placeholder(name, tensor.values))
        elif isinstance(tensor, gs.Constant) and tensor.values.dtype == object:
            # graphsurgeon cannot write strings itself.
            tensor.values = LazyValues(onnx.numpy_helper.from_array(tensor.values, name))
    model = gs.export_onnx(graph, do_type_check=False)
    model.ir_version = graph.ir_version
    return Program(model.SerializeToString(), weights)


def _with_real_shapes(node: gs.Node) -> list[gs.Node]:
    """The node, and a Reshape for each output whose shape `real_shapes` has pinned."""
    nodes = [node]
    for index, output in enumerate(node.outputs):
        if is_pinned(output):
            # To a Reshape, 0 means the size that it is given.
            sizes = ints(*(0 if size == AS_INFERRED else size for size in output.shape))
            output.shape = None
            node.outputs[index] = gs.Variable(fresh_name())
            operands = [node.outputs[index], gs.Constant(fresh_name(), sizes)]
            nodes.append(gs.Node("Reshape", inputs=operands, outputs=[output]))
    return nodes
