"""Restate what CUDA has no kernel for, since ONNX Runtime would quietly run it on the CPU."""

import onnx
import onnx.defs
from onnx import helper, numpy_helper

from weaklink_service.graph import files
from weaklink_service.graph.edit import fresh_name, ints

# Later opsets mostly add types to operators, and many of those versions have no CUDA kernel.
COVERED_OPSET = 21
TO_THE_END = 2**62


def for_cuda(model: bytes) -> bytes:
    """The same function, in operators that have kernels where that is possible."""
    proto = onnx.ModelProto.FromString(model)
    for opset in (x for x in proto.opset_import if x.domain == ""):
        nodes = [node for node in files.find_all(proto.graph, onnx.NodeProto) if node.domain == ""]
        if opset.version > COVERED_OPSET and all(_is_unchanged(x, opset.version) for x in nodes):
            opset.version = COVERED_OPSET
        rewritten = [
            made for node in proto.graph.node for made in _evenly_padded(node, opset.version)
        ]
        del proto.graph.node[:]
        proto.graph.node.extend(rewritten)
    return proto.SerializeToString()


def _is_unchanged(node: onnx.NodeProto, opset: int) -> bool:
    """Whether the operator differs from its older version in nothing but the types that it takes."""
    try:
        old = onnx.defs.get_schema(node.op_type, COVERED_OPSET)
        new = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        return False
    used = {attribute.name for attribute in node.attribute}
    return _operands(old) == _operands(new) and used <= set(old.attributes)


def _operands(schema: onnx.defs.OpSchema) -> list[str]:
    return [operand.name for operand in (*schema.inputs, *schema.outputs)]


def _evenly_padded(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    """A ConvTranspose's pads crop its output, so uneven ones can be a Slice after it."""
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    pads = attributes.pop("pads", [])
    before = pads[: len(pads) // 2]
    after = pads[len(pads) // 2 :]
    if node.op_type != "ConvTranspose" or before == after or "output_shape" in attributes:
        return [node]
    uncropped = fresh_name()
    whole = helper.make_node("ConvTranspose", node.input, [uncropped], **attributes)
    crop = {
        "starts": before,
        "ends": [-pad or TO_THE_END for pad in after],
        "axes": list(range(2, 2 + len(before))),
    }
    if opset < 10:
        return [whole, helper.make_node("Slice", [uncropped], node.output, **crop)]
    constants = [
        helper.make_node(
            "Constant", [], [fresh_name()], value=numpy_helper.from_array(ints(*values))
        )
        for values in crop.values()
    ]
    operands = [uncropped, *(constant.output[0] for constant in constants)]
    return [whole, *constants, helper.make_node("Slice", operands, node.output)]
