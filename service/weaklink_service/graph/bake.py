"""Make suppression permanent. The protobuf is edited in place, so that all else stays as it was."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from weaklink_proto import MAIN_PART
from weaklink_proto.tensors import Array
from weaklink_service.graph import files
from weaklink_service.graph.unfuse import unfuse

MARK = "weaklink_steered"


@dataclass(frozen=True)
class Mask:
    """y = x * keep + fill, for a tensor of this type."""

    keep: Array
    fill: Array
    dtype: np.dtype[Any]


def in_one_file(parts: Mapping[str, Path], tensors: Iterable[str]) -> onnx.ModelProto:
    """The user's model. Its functions and fused nodes are opened if they hide any of the tensors."""
    model = files.parse(parts[MAIN_PART])
    for tensor in files.find_all(model, onnx.TensorProto):
        files.read_external(tensor, parts)
    if not set(tensors) <= {name for node in model.graph.node for name in node.output}:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
        unfuse(model)
    return model


def bake(parts: Mapping[str, Path], masks: Mapping[str, Mask]) -> onnx.ModelProto:
    """The model in one file, with the same inputs, outputs and metadata."""
    model = in_one_file(parts, masks)
    for name, mask in masks.items():
        index, producer = next((i, x) for i, x in enumerate(model.graph.node) if name in x.output)
        # The count keeps names apart when a steered model is steered again.
        whole = f"{MARK}_{len(model.graph.node)}"
        producer.output[list(producer.output).index(name)] = whole
        for offset, node in enumerate(_suppression(whole, name, mask), 1):
            model.graph.node.insert(index + offset, node)
    return model


def _suppression(source: str, target: str, mask: Mask) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{source}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(values: Array) -> str:
        # A node, because an initializer would have to be listed as an input in IR 3.
        return add("Constant", value=onnx.numpy_helper.from_array(values.astype(working)))

    whole = mask.dtype.kind != "f"
    working = np.dtype(np.float32) if whole else mask.dtype
    x = add("Cast", source, to=onnx.TensorProto.FLOAT) if whole else source
    x = add("Mul", x, constant(mask.keep))
    if mask.fill.any():
        x = add("Add", x, constant(mask.fill.round() if whole else mask.fill))
    if whole:
        add("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(mask.dtype))
    nodes[-1].output[0] = target
    return nodes
