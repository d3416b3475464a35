"""Make a float16 model round every tensor, as it does on a GPU.

On a CPU, ONNX Runtime has few float16 kernels. It runs a stretch of float16 nodes in float32, and
rounds only at the stretch's end. A value past 65,504 within it then does no harm, where a GPU gives
infinity. So each float16 tensor is made a float32 one, and is rounded by a pair of casts:

    y = Op(x)    becomes    y.unrounded = Op(x)
                            y.float16   = Cast(y.unrounded, to=float16)
                            y           = Cast(y.float16, to=float32)

The sums within one operator stay in float32, as they do in most of a GPU's kernels.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from weaklink_service.graph import files, operators
from weaklink_service.graph.load import Source, as_graph

UNROUNDED = ".unrounded"
STORED = ".float16"
# The attributes in which a node names the type of its result.
TYPE_ATTRIBUTES = frozenset({"to", "dtype", "output_dtype"})
# These give only values that are rounded already.
EXACT = operators.MOVES | operators.COPIES | {"Constant", "Concat", "Gather", "MaxPool", "Relu"}


def has_float16(source: Source) -> bool:
    """Say whether the model takes, stores or casts to any float16 tensor."""
    tensors = files.find_all(source.proto, TensorProto)
    attributes = files.find_all(source.proto, onnx.AttributeProto)
    return (
        source.dtype == np.float16
        or any(tensor.data_type == TensorProto.FLOAT16 for tensor in tensors)
        or any(map(_names_float16, attributes))
    )


def with_roundings(source: Source) -> Source:
    """Give the model in float32, with each tensor that was float16 rounded to float16's values.

    Every tensor keeps its name. A float16 input or output becomes float32, and is rounded too.
    """
    if not has_float16(source):
        return source
    proto = onnx.ModelProto()
    proto.CopyFrom(source.proto)
    halves = float16_tensors(proto)
    _widen(proto)
    for graph in reversed(list(files.find_all(proto, onnx.GraphProto))):
        _round_outputs(graph, halves)
    if source.dtype == np.float16:
        _round_input(proto, source.input)
    weights = {
        name: values.astype(np.float32) if values.dtype == np.float16 else values
        for name, values in source.weights.items()
    }
    dtype = np.dtype(np.float32) if source.dtype == np.float16 else source.dtype
    return replace(
        source, proto=proto, weights=weights, graph=as_graph(proto, weights), dtype=dtype
    )


def _names_float16(attribute: onnx.AttributeProto) -> bool:
    return attribute.name in TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16


def float16_tensors(proto: onnx.ModelProto) -> set[str]:
    """Find the tensors that are float16. Where ONNX infers no type, it is the first operand's."""
    inferred = onnx.shape_inference.infer_shapes(proto)
    values = files.find_all(inferred.graph, onnx.ValueInfoProto)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in files.find_all(proto, TensorProto)}
    for node in files.find_all(proto.graph, onnx.NodeProto):
        for name in filter(None, node.output):
            if not types.get(name):
                types[name] = _guessed_type(node, types)
    return {name for name, kind in types.items() if name and kind == TensorProto.FLOAT16}


def _guessed_type(node: onnx.NodeProto, types: dict[str, int]) -> int:
    """ONNX infers nothing from ONNX Runtime's own operators, nor from then on."""
    for attribute in node.attribute:
        if attribute.name in TYPE_ATTRIBUTES:
            return attribute.i
    if not onnx.defs.has(node.op_type) or node.domain:
        return types.get(node.input[0], 0) if node.input else 0
    schema = onnx.defs.get_schema(node.op_type)
    for formal, name in zip(schema.inputs, node.input, strict=False):
        if formal.type_str == schema.outputs[0].type_str and name == node.input[0]:
            return types.get(name, 0) if len(node.output) == 1 else 0
    return 0


def _widen(proto: onnx.ModelProto) -> None:
    """Put float32 wherever the model says float16."""
    for tensor in files.find_all(proto, TensorProto):
        if tensor.data_type != TensorProto.FLOAT16:
            continue
        if files.external_entries(tensor):
            tensor.data_type = TensorProto.FLOAT
        else:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for value in files.find_all(proto, onnx.ValueInfoProto):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for attribute in filter(_names_float16, files.find_all(proto, onnx.AttributeProto)):
        attribute.i = TensorProto.FLOAT


def _round_outputs(graph: onnx.GraphProto, halves: set[str]) -> None:
    nodes = []
    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in halves and node.op_type not in EXACT:
                node.output[place] = name + UNROUNDED
                nodes += _rounding(name + UNROUNDED, name)
    del graph.node[:]
    graph.node.extend(nodes)


def _round_input(proto: onnx.ModelProto, name: str) -> None:
    rounded = f"{name}.rounded"
    for node in files.find_all(proto.graph, onnx.NodeProto):
        node.input[:] = [rounded if operand == name else operand for operand in node.input]
    for node in reversed(_rounding(name, rounded)):
        proto.graph.node.insert(0, node)


def _rounding(given: str, rounded: str) -> list[onnx.NodeProto]:
    stored = rounded + STORED
    return [
        helper.make_node("Cast", [given], [stored], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [stored], [rounded], to=TensorProto.FLOAT),
    ]
