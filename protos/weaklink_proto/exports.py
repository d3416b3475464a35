"""How an exported model is marked. The service writes the marks, and the client reads them.

Only an earlier export may be replaced by a new one, so an export must be told from any other file.
The nodes that weaklink adds hold a seal in their doc strings: a hash of the whole file. A model that
the user has made from an export, as by quantizing it, still has those nodes, but the hash no longer
fits.
"""

import hashlib
import re

from weaklink_proto.onnx_outline import outline_of

# The name of every node that weaklink adds to a user's file starts with this.
MARK = "weaklink_steered"
# The last node of a Grad-CAM map, and the output that it gives.
MAP_NODE = f"{MARK}_map"
MAP_OUTPUT = "grad_cam"
# Protobuf holds less than 2 GiB. This leaves room for the nodes that an export adds.
LARGEST_FILE = 2**31 - 2**24

SEAL_PREFIX = "weaklink export, sha256 "
# The hash is that of the file with this in the place of each seal.
BLANK_SEAL = SEAL_PREFIX + "0" * 64
SEAL = re.compile(SEAL_PREFIX.encode() + rb"[0-9a-f]{64}")


def with_seals_filled(content: bytes) -> bytes:
    """Write a file's own hash into each of its blank seals."""
    seal = SEAL_PREFIX + hashlib.sha256(content).hexdigest()
    return content.replace(BLANK_SEAL.encode(), seal.encode())


def is_export(content: bytes) -> bool:
    """Say whether weaklink wrote this file, and nothing has changed it since."""
    if not SEAL.search(content):
        return MARK.encode() in content and _is_unsealed_export(content)
    return content == with_seals_filled(SEAL.sub(BLANK_SEAL.encode(), content))


def _is_unsealed_export(content: bytes) -> bool:
    """Recognise an export of version 0.2 or earlier, which has no seal, by its added nodes.

    Optimisers and quantizers do not keep the Constant nodes among them.
    """
    nodes = outline_of(content).graph.node
    has_mask = any(
        node.op_type == b"Constant" and node.name.startswith(MARK.encode()) for node in nodes
    )
    return has_mask or (len(nodes) > 0 and nodes[-1].name == MAP_NODE.encode())
