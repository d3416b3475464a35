"""The model at one input shape, with all that does not depend on the pixels made constant."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.edit import Emitter, constant, holds, ints, needed_for, reads, writes
from weaklink_service.graph.program import Spec


def data_tensors(graph: gs.Graph) -> set[str]:
    """The tensors that depend on the input's values, and not only on its shape."""
    data = {graph.inputs[0].name}
    # After a selection, even a shape depends on the values.
    selected = set[str]()
    for node in graph.nodes:
        sources = selected if node.op in operators.SHAPE_READERS else data
        if sources.intersection(reads(node)):
            data.update(writes(node))
            if holds(node, operators.FILTERS) or selected.intersection(reads(node)):
                selected.update(writes(node))
    return data


def tensors_to_probe(graph: gs.Graph) -> list[str]:
    """What `Flow` needs from one run: the data tensors, and computed operands of their nodes."""
    data = data_tensors(graph)
    wanted = {output.name for output in graph.outputs}
    for node in graph.nodes:
        if data.intersection(reads(node)) or data.intersection(writes(node)):
            wanted.update(reads(node))
    return [name for node in graph.nodes for name in writes(node) if name in wanted]


def _undisguise(emit: Emitter, node: gs.Node, specs: Mapping[str, Spec]) -> None:
    """PyTorch writes some views as a Gather of every element in order, which fixes the batch."""
    if node.op == "Gather" and (picks := constant(node.inputs[1])) is not None:
        flat = specs.get(node.inputs[0].name)
        if (
            flat
            and flat.shape == (picks.size,)
            and np.array_equal(picks.reshape(-1), np.arange(picks.size))
        ):
            node.op = "Reshape"
            node.attrs = {}
            node.inputs[1] = emit.constant(ints(*picks.shape))


class Flow:
    """The data nodes in order, and each tensor's shape and type from one real run."""

    def __init__(self, graph: gs.Graph, probed: Mapping[str, Array]) -> None:
        data = data_tensors(graph)
        self.input: str = graph.inputs[0].name
        self.specs = {name: Spec(x.shape, x.dtype) for name, x in probed.items() if name in data}
        self.outputs: list[str] = [out.name for out in graph.outputs if out.name in data]
        # What the file takes an ArgMax of, whether or not it outputs the result.
        self.ranked = {node.inputs[0].name for node in graph.nodes if node.op == "ArgMax"}
        emit = Emitter(graph)
        emit.input(probed[self.input].dtype, probed[self.input].shape, self.input)
        for name in probed.keys() - data:
            emit.tensors[name] = gs.Constant(name, probed[name])
        for node in needed_for(graph.nodes, self.outputs):
            if data.intersection(writes(node)):
                _undisguise(emit, emit.copy(node), self.specs)
        self.graph = emit.graph
        self.nodes: list[gs.Node] = list(emit.graph.nodes)
        self.producers = {name: node for node in self.nodes for name in writes(node)}
        self.consumers: dict[str, list[gs.Node]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(self.data_inputs(node)):
                self.consumers[name].append(node)

    @property
    def batch(self) -> int:
        return self.specs[self.input].shape[0]

    @cached_property
    def quantized(self) -> bool:
        return any(operators.is_quantized(node.op) for node in self.nodes)

    def data_inputs(self, node: gs.Node) -> list[str]:
        return [name for name in reads(node) if name == self.input or name in self.producers]

    def shape(self, tensor: gs.Tensor) -> tuple[int, ...]:
        if isinstance(tensor, gs.Constant):
            return tuple(tensor.shape)
        return self.specs[tensor.name].shape

    def leading_to(self, *tensors: str) -> list[gs.Node]:
        return needed_for(self.nodes, tensors)

    def crossings(self, tensor: str) -> list[str]:
        """The tensors that every data path from the input to this one crosses, in order."""
        nodes = self.leading_to(tensor)
        last_read = {name: at for at, node in enumerate(nodes) for name in self.data_inputs(node)}
        live = {self.input}
        crossings = list[str]()
        for at, node in enumerate(nodes):
            live = {name for name in live.union(writes(node)) if last_read.get(name, -1) > at}
            if len(live) == 1 and live <= set(writes(node)):
                crossings += live
        return crossings

    def origin(self, tensor: str, through: Iterable[str]) -> str:
        """Walk back from a tensor for as long as its producer is one of these operators."""
        while (node := self.producers.get(tensor)) is not None and node.op in through:
            tensor = self.data_inputs(node)[0]
        return tensor

    def cost(self, nodes: Sequence[gs.Node]) -> int:
        """Multiply-adds for one image."""
        return sum(self._cost(node) for node in nodes if node.op in operators.LINEAR) // self.batch

    def _cost(self, node: gs.Node) -> int:
        x = self.shape(node.inputs[0])
        y = self.shape(node.outputs[0])
        if node.op in operators.DENSE:
            return math.prod(y) * x[0 if node.attrs.get("transA") else -1]
        kernel = math.prod(self.shape(node.inputs[operators.weight_index(node.op)])[1:])
        return math.prod(x if node.op == "ConvTranspose" else y) * kernel
