"""Read and build graphs. A graph that is handed in is never changed."""

import itertools
import secrets
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array

# What may stand as a node's input: a tensor, or an array that becomes a constant.
Operand = Any
# In a shape that `real_shapes` has pinned, this stands for each size that needs no pin.
AS_INFERRED = "weaklink_as_inferred"
# An uploaded model may itself have been written by weaklink.
_prefix = f"weaklink_{secrets.token_hex(4)}"
_serial = itertools.count()


def fresh_name() -> str:
    return f"{_prefix}_{next(_serial)}"


def _subgraphs(node: gs.Node) -> list[gs.Graph]:
    # The node's own method imports a module each time, which shows in every walk of a graph.
    return [value for value in node.attrs.values() if isinstance(value, gs.Graph)]


def reads(node: gs.Node) -> list[str]:
    """The tensors that a node reads, those that its subgraphs capture included."""
    names = [tensor.name for tensor in node.inputs if tensor.name]
    for graph in _subgraphs(node):
        inner = {name for inside in graph.nodes for name in writes(inside)}
        inner |= {tensor.name for tensor in graph.inputs}
        names += [name for inside in graph.nodes for name in reads(inside) if name not in inner]
    return names


def writes(node: gs.Node) -> list[str]:
    return [tensor.name for tensor in node.outputs if tensor.name]


def holds(node: gs.Node, ops: Container[str]) -> bool:
    """Whether the node, or any within its subgraphs, is one of these operators."""
    inner = (inside for graph in _subgraphs(node) for inside in graph.nodes)
    return node.op in ops or any(holds(inside, ops) for inside in inner)


def constant(tensor: gs.Tensor) -> Array | None:
    return tensor.values if isinstance(tensor, gs.Constant) else None


def is_pinned(tensor: gs.Tensor) -> bool:
    return AS_INFERRED in (tensor.shape or ())


def needed_for(nodes: Sequence[gs.Node], outputs: Iterable[str]) -> list[gs.Node]:
    """The nodes, in order, that the outputs depend on."""
    wanted = set(outputs)
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(writes(node)):
            kept.append(node)
            wanted.update(reads(node))
    return kept[::-1]


def reached_from(nodes: Iterable[gs.Node], names: Iterable[str]) -> set[str]:
    """The named tensors, and all that the nodes compute from them."""
    reached = set(names)
    for node in nodes:
        if reached.intersection(reads(node)):
            reached.update(writes(node))
    return reached


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


class Emitter:
    """Builds a new graph, node by node, in the opset of the graph that it derives from."""

    def __init__(self, like: gs.Graph) -> None:
        self.graph = gs.Graph(
            name="weaklink",
            opset=like.opset,
            import_domains=list(like.import_domains),
            ir_version=like.ir_version,
        )
        self.tensors: dict[str, gs.Tensor] = {}

    def __call__(self, op: str, *operands: Operand, **attrs: Any) -> gs.Variable:
        output = gs.Variable(fresh_name())
        inputs = [x if isinstance(x, gs.Tensor) else self.constant(x) for x in operands]
        self.graph.nodes.append(gs.Node(op, attrs=attrs, inputs=inputs, outputs=[output]))
        return output

    def constant(self, values: Array) -> gs.Constant:
        return gs.Constant(fresh_name(), np.asarray(values))

    def input(self, dtype: Any, shape: Sequence[int | str], name: str = "") -> gs.Variable:
        variable = gs.Variable(name or fresh_name(), np.dtype(dtype), list(shape))
        self.graph.inputs.append(variable)
        self.tensors[variable.name] = variable
        return variable

    def own(self, tensor: gs.Tensor) -> gs.Tensor:
        """This graph's counterpart of another graph's tensor."""
        if not tensor.name:
            return gs.Variable.empty()
        if tensor.name not in self.tensors:
            if (values := constant(tensor)) is not None:
                self.tensors[tensor.name] = gs.Constant(tensor.name, values)
            else:
                shape = tensor.shape if is_pinned(tensor) else None
                self.tensors[tensor.name] = gs.Variable(tensor.name, shape=shape)
        return self.tensors[tensor.name]

    def copy(self, node: gs.Node) -> gs.Node:
        """Append another graph's node, reading this graph's counterparts of its inputs."""
        for graph in node.subgraphs():
            captured = graph.tensors()
            for name in set(reads(node)).intersection(captured):
                self.own(captured[name])
        copied = node.copy(
            inputs=[self.own(tensor) for tensor in node.inputs],
            outputs=[self.own(tensor) for tensor in node.outputs],
            tensor_map=self.tensors,
        )
        copied.name = ""
        self.graph.nodes.append(copied)
        return copied

    def cast(self, x: Operand, dtype: Any) -> gs.Variable:
        return self("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Operand, *shape: int) -> gs.Variable:
        return self("Reshape", x, ints(*shape))

    def reduce(self, op: str, x: Operand, axes: Sequence[int], keep: bool = False) -> gs.Variable:
        if self.graph.opset >= (13 if op == "ReduceSum" else 18):
            return self(op, x, ints(*axes), keepdims=int(keep))
        return self(op, x, axes=list(axes), keepdims=int(keep))

    def finish(self, outputs: Iterable[gs.Tensor]) -> gs.Graph:
        """The graph, with these outputs in this order and nothing that they do not need."""
        for tensor in outputs:
            taken = [*self.graph.inputs, *self.graph.outputs]
            reused = isinstance(tensor, gs.Constant) or any(tensor is other for other in taken)
            self.graph.outputs.append(self("Identity", tensor) if reused else tensor)
        self.graph.nodes = needed_for(self.graph.nodes, (out.name for out in self.graph.outputs))
        return self.graph.copy()
