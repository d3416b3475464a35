"""Models whose input has no batch axis, or whose batch size is written into their nodes."""

import math

import onnx

from weaklink_service.graph import operators
from weaklink_service.graph.edit import fresh_name, ints

LARGEST_BAKED_BATCH = 1024


def lacks_batch_axis(graph: onnx.GraphProto) -> bool:
    """Whether the model takes one image, and adds the batch axis itself."""
    shape = [dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim]
    if not 0 < len(shape) < 4 or shape[0] == 1:
        return False
    constants = _small_integers(graph)
    reached = {graph.input[0].name}
    for node in graph.node:
        if not reached.intersection(node.input) or node.op_type in operators.SHAPE_READERS:
            continue
        if node.op_type in operators.LINEAR | {"ImageDecoder"}:
            return False
        if node.op_type in operators.RESHAPES:
            listed = [list(x.ints) for x in node.attribute if x.name == "axes"]
            numbers = listed[0] if listed else constants.get(node.input[-1], [])
            if node.op_type == "Unsqueeze":
                return 0 in numbers or -len(shape) - len(numbers) in numbers
            holds_it_all = math.prod(numbers[1:]) == math.prod(shape) > 0
            return len(numbers) > len(shape) and numbers[0] in (1, -1) and holds_it_all
        reached.update(node.output)
    return False


def add_batch_axis(proto: onnx.ModelProto) -> None:
    """The model then takes a batch of one."""
    graph = proto.graph
    given = proto.graph.input[0]
    single = given.name
    given.name = fresh_name()
    given.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    if next(opset.version for opset in proto.opset_import if not opset.domain) < 13:
        squeeze = onnx.helper.make_node("Squeeze", [given.name], [single], axes=[0])
    else:
        axes = onnx.numpy_helper.from_array(ints(0), fresh_name())
        graph.initializer.append(axes)
        squeeze = onnx.helper.make_node("Squeeze", [given.name, axes.name], [single])
    graph.node.insert(0, squeeze)


def baked_batches(graph: onnx.GraphProto) -> list[int]:
    """The batch sizes above 1 that the model's Reshape nodes may spell out."""
    constants = _small_integers(graph)
    targets = [constants.get(node.input[1]) for node in graph.node if node.op_type == "Reshape"]
    return sorted({x[0] for x in targets if x and 1 < x[0] <= LARGEST_BAKED_BATCH})[:4]


def _small_integers(graph: onnx.GraphProto) -> dict[str, list[int]]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    lists: dict[str, list[int]] = {}
    for node in graph.node:
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.name == "value":
                tensors[node.output[0]] = attribute.t
            elif attribute.name == "value_ints":
                lists[node.output[0]] = list(attribute.ints)
    for name, tensor in tensors.items():
        if tensor.data_type == onnx.TensorProto.INT64 and math.prod(tensor.dims) <= 8:
            lists[name] = onnx.numpy_helper.to_array(tensor).reshape(-1).tolist()
    return lists
