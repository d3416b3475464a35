"""Tell a model that weaklink exported from any other file, so that only an export is ever replaced.

The nodes that weaklink adds hold a hash of the whole file in their doc strings. A model that the user
has made from an export, as by quantizing it, still has those nodes, but the hash no longer fits.
"""

import hashlib
import re

import onnx
from google.protobuf.message import DecodeError

from weaklink_service.graph.attach import MAP_NODE
from weaklink_service.graph.bake import MARK

PREFIX = "weaklink export, sha256 "
# The hash is that of the file with this in its place.
BLANK = PREFIX + "0" * 64
SEAL = re.compile(PREFIX.encode() + rb"[0-9a-f]{64}")


def sealed(model: onnx.ModelProto) -> bytes:
    """The content of the file."""
    for node in model.graph.node:
        if node.name.startswith(MARK):
            node.doc_string = BLANK
    return _with_hash(model.SerializeToString())


def is_export(content: bytes) -> bool:
    if not SEAL.search(content):
        return MARK.encode() in content and _is_unsealed_export(content)
    return content == _with_hash(SEAL.sub(BLANK.encode(), content))


def _with_hash(content: bytes) -> bytes:
    seal = PREFIX + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK.encode(), seal.encode())


def _is_unsealed_export(content: bytes) -> bool:
    """As an earlier version wrote it. Optimisers and quantizers do not keep its Constant nodes."""
    try:
        nodes = onnx.ModelProto.FromString(content).graph.node
    except DecodeError:
        return False
    has_mask = any(x.op_type == "Constant" and x.name.startswith(MARK) for x in nodes)
    return has_mask or (len(nodes) > 0 and nodes[-1].name == MAP_NODE)
