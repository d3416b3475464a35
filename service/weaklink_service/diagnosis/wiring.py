"""A graph as a list of protobuf nodes, joined only by the names of their tensors.

The diagnosis mixes the nodes of two files, and must write those that it does not change just as
they were. So it shares nodes between graphs, and never changes one.
"""

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from weaklink_proto.tensors import Array
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.graph import files, operators
from weaklink_service.graph.program import Program, is_large, placeholder

ONE_THREAD = Device("cpu", lanes=1)


def reads(node: NodeProto) -> list[str]:
    """List the tensors that a node reads, those that its subgraphs capture included."""
    names = [name for name in node.input if name]
    for subgraph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        inner = {name for inside in subgraph.node for name in inside.output}
        inner |= {value.name for value in subgraph.input}
        inner |= {tensor.name for tensor in subgraph.initializer}
        names += [name for inside in subgraph.node for name in reads(inside) if name not in inner]
    return names


def writes(node: NodeProto) -> list[str]:
    return [name for name in node.output if name]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    """Copy a node, with other names for some of the tensors that it reads or writes."""
    copy = NodeProto()
    copy.CopyFrom(node)
    for inside in files.find_all(copy, NodeProto):
        inside.input[:] = [names.get(name, name) for name in inside.input]
    copy.output[:] = [names.get(name, name) for name in copy.output]
    return copy


def in_running_order(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Sort nodes so that each follows those that it reads. Nodes that are in order stay so."""
    given = list(nodes)
    places = {name: place for place, node in enumerate(given) for name in writes(node)}
    sorter = graphlib.TopologicalSorter(
        {
            place: [places[name] for name in reads(node) if name in places]
            for place, node in enumerate(given)
        }
    )
    sorter.prepare()
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        first = heapq.heappop(ready)
        ordered.append(given[first])
        sorter.done(first)
    return ordered


@dataclass(frozen=True, eq=False)
class Wiring:
    """Nodes in running order, with the constants that they read."""

    nodes: Sequence[NodeProto]
    constants: Mapping[str, Array]
    input: str
    outputs: tuple[str, ...]
    # This gives each domain's version. ONNX's own domain is "".
    opsets: Mapping[str, int]
    ir_version: int
    _computed: dict[str, Array] = field(default_factory=dict, init=False)

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in writes(node)}

    @cached_property
    def places(self) -> dict[str, int]:
        """Give each tensor the place of its producer among the nodes. The input's is -1."""
        places = {name: place for place, node in enumerate(self.nodes) for name in writes(node)}
        return places | {self.input: -1}

    @cached_property
    def data(self) -> set[str]:
        """Name the tensors that depend on the image's values, and not only on its shape."""
        data = {self.input}
        # After a selection, even a shape depends on the values.
        selected = set[str]()
        for node in self.nodes:
            sources = selected if node.op_type in operators.SHAPE_READERS else data
            if not sources.isdisjoint(reads(node)):
                data.update(writes(node))
                if node.op_type in operators.FILTERS or not selected.isdisjoint(reads(node)):
                    selected.update(writes(node))
        return data

    @cached_property
    def data_nodes(self) -> list[NodeProto]:
        """List the nodes that carry the image to the outputs."""
        needed = self.leading_to(self.outputs)
        return [node for node in needed if not self.data.isdisjoint(writes(node))]

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        """Give each tensor the data nodes that read it."""
        consumers = defaultdict(list)
        for node in self.data_nodes:
            for name in dict.fromkeys(reads(node)):
                consumers[name].append(node)
        return consumers

    def data_inputs(self, node: NodeProto) -> list[str]:
        return [name for name in dict.fromkeys(reads(node)) if name in self.data]

    def leading_to(self, outputs: Iterable[str], given: Container[str] = ()) -> list[NodeProto]:
        """List, in order, the nodes that compute the outputs from the `given` tensors."""
        places = set[int]()
        wanted = list(outputs)
        while wanted:
            name = wanted.pop()
            if name in self.producers and name not in given and self.places[name] not in places:
                places.add(self.places[name])
                wanted += reads(self.producers[name])
        return [self.nodes[place] for place in sorted(places)]

    def constant(self, name: str) -> Array | None:
        """Give a tensor's value if nothing about the image changes it, not even its shape."""
        if name in self.constants:
            return self.constants[name]
        if name in self.data or name not in self.producers:
            return None
        if name not in self._computed:
            nodes = self.leading_to([name])
            if any(self.input in reads(node) for node in nodes):
                return None
            session = Session(self.program(nodes, {}, [name]), ONE_THREAD, optimise=False)
            (self._computed[name],) = session.run()
        return self._computed[name]

    def model(
        self, nodes: Sequence[NodeProto], constants: Mapping[str, Array] | None = None
    ) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """Make a model of these nodes, with no inputs or outputs yet, and list its large weights.

        The model holds only placeholders for those. Any `constants` replace the graph's own.
        """
        constants = self.constants if constants is None else constants
        written = {name for node in nodes for name in writes(node)}
        read = dict.fromkeys(name for node in nodes for name in reads(node))
        used = {name: constants[name] for name in read if name in constants and name not in written}
        weights = {name: np.ascontiguousarray(x) for name, x in used.items() if is_large(x)}
        initializers = [
            placeholder(name, values) if name in weights else numpy_helper.from_array(values, name)
            for name, values in used.items()
        ]
        model = helper.make_model(
            helper.make_graph(nodes, "weaklink", [], [], initializers),
            opset_imports=[helper.make_opsetid(*opset) for opset in self.opsets.items()],
            ir_version=self.ir_version,
        )
        return model, weights

    def program(
        self,
        nodes: Sequence[NodeProto],
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        constants: Mapping[str, Array] | None = None,
    ) -> Program:
        """Make these nodes ready for a session. It takes any shapes, in the types of `inputs`."""
        model, weights = self.model(nodes, constants)
        for name, values in inputs.items():
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, kind, None))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return Program(model.SerializeToString(), weights)
