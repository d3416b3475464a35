"""Turn a changed model into the file that the user gets. `weaklink_proto.exports` explains the seal."""

import onnx

from weaklink_proto.exports import BLANK_SEAL, MARK, with_seals_filled


def sealed(model: onnx.ModelProto) -> bytes:
    """Serialize an exported model, with the hash of the file in each node that weaklink added."""
    for node in model.graph.node:
        if node.name.startswith(MARK):
            node.doc_string = BLANK_SEAL
    return with_seals_filled(model.SerializeToString())
