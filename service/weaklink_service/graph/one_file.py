"""Read the user's model as one protobuf, for an export to edit."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
import onnx.inliner

from weaklink_proto import MAIN_PART
from weaklink_service.graph import files
from weaklink_service.graph.unfuse import unfuse


def in_one_file(parts: Mapping[str, Path], tensors: Iterable[str]) -> onnx.ModelProto:
    """Take in any external data. Functions and fused nodes are opened if they hide a tensor named."""
    model = files.parse(parts[MAIN_PART])
    for tensor in files.find_all(model, onnx.TensorProto):
        files.read_external(tensor, parts)
    if not set(tensors) <= {name for node in model.graph.node for name in node.output}:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
        unfuse(model)
    return model
