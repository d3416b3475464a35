"""Find the tensors whose shapes ONNX infers wrongly, and pin them to their real ones.

Before opset 22, for one, ONNX counts a last window of a `ceil_mode` pool that ONNX Runtime drops.
ONNX Runtime holds bound outputs and later nodes to the inferred shapes, and folds them into
constants. So `program.export` follows each pinned tensor with a Reshape that states its real sizes.
"""

from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import AS_INFERRED, fresh_name
from weaklink_service.graph.flow import data_tensors
from weaklink_service.graph.load import Source
from weaklink_service.graph.program import is_large


def pin_real_shapes(source: Source, probed: Mapping[str, Array]) -> None:
    """In `source.graph`, in place. `probed` has each tensor from a real run."""
    tensors = source.graph.tensors()
    for name, inferred in _inferred_shapes(source, probed).items():
        real = probed[name].shape
        if len(inferred) != len(real):
            # Even the rank is wrong, and so is every size.
            inferred = [-1] * len(real)
        # The first axis stays free for the batch.
        pinned = [
            size if axis and guess not in (0, size) else AS_INFERRED
            for axis, (guess, size) in enumerate(zip(inferred, real, strict=True))
        ]
        if set(pinned) - {AS_INFERRED}:
            tensors[name].shape = pinned


def _inferred_shapes(source: Source, probed: Mapping[str, Array]) -> dict[str, list[int]]:
    """Each node is given the real shapes of its inputs, so that one mistake hides no other.

    A size of 0 is not known.
    """
    data = data_tensors(source.graph) & probed.keys()
    model = onnx.ModelProto(ir_version=source.proto.ir_version)
    model.opset_import.extend(source.proto.opset_import)
    graph = model.graph
    graph.initializer.extend(source.proto.graph.initializer)
    for name, values in probed.items():
        if name in data or is_large(values):
            kind = helper.np_dtype_to_tensor_dtype(values.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, values.shape))
        else:
            graph.initializer.append(numpy_helper.from_array(values, name))

    stand_ins = {name: fresh_name() for name in data}
    for node in source.proto.graph.node:
        if data.intersection(node.output):
            graph.node.append(node)
            graph.node[-1].output[:] = [stand_ins.get(name, name) for name in node.output]
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
        if value.type.tensor_type.HasField("shape")
    }
    return {name: shapes[own] for name, own in stand_ins.items() if own in shapes}
