"""An If whose condition depends only on shapes always takes one branch. Put that in its place."""

from collections.abc import Mapping
from dataclasses import replace

import onnx

from weaklink_proto.tensors import Array
from weaklink_service.graph import files
from weaklink_service.graph.edit import constant, fresh_name
from weaklink_service.graph.flow import data_tensors
from weaklink_service.graph.load import Source, as_graph


def fold_fixed_branches(source: Source, probed: Mapping[str, Array]) -> Source | None:
    """The model as it is at the probed shape. None if it has no such If."""
    data = data_tensors(source.graph)
    taken = {}
    for node in source.graph.nodes:
        if node.op == "If" and node.outputs[0].name in data and node.inputs[0].name not in data:
            condition = probed.get(node.inputs[0].name, constant(node.inputs[0]))
            if condition is not None:
                taken[node.outputs[0].name] = "then_branch" if condition.item() else "else_branch"
    if not taken:
        return None

    proto = onnx.ModelProto()
    proto.CopyFrom(source.proto)
    nodes = []
    for original in proto.graph.node:
        if original.op_type != "If" or original.output[0] not in taken:
            nodes.append(original)
            continue
        branch = next(x.g for x in original.attribute if x.name == taken[original.output[0]])
        _rename_own_tensors(branch)
        proto.graph.initializer.extend(branch.initializer)
        nodes += branch.node
        pairs = zip(branch.output, original.output, strict=True)
        nodes += [
            onnx.helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs
        ]
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    return replace(source, proto=proto, graph=as_graph(proto, source.weights))


def _rename_own_tensors(branch: onnx.GraphProto) -> None:
    """Two branches may use the same names within themselves."""
    own = [
        *(name for node in branch.node for name in node.output),
        *(x.name for x in branch.initializer),
    ]
    names = {name: fresh_name() for name in own if name}
    for node in files.find_all(branch, onnx.NodeProto):
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for graph in files.find_all(branch, onnx.GraphProto):
        for value in graph.output:
            value.name = names.get(value.name, value.name)
    for tensor in branch.initializer:
        tensor.name = names[tensor.name]
