"""Read the few things that a client must know about an ONNX file, without ONNX itself."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError, Message

from weaklink_proto.v1.weaklink_pb2 import OnnxOutline

# The value of `data_location` for a tensor whose bytes are in another file.
EXTERNAL = 1


def outline_of(content: bytes) -> OnnxOutline:
    """Parse a file. One that is not ONNX has an empty outline, and the service says what it is."""
    try:
        return OnnxOutline.FromString(content)
    except DecodeError:
        return OnnxOutline()


def external_locations(outline: OnnxOutline) -> set[str]:
    """List the files in which a model keeps weights, as the model spells their paths."""
    locations = set()
    for tensor in _tensors_within(outline):
        if tensor.data_location == EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            locations.add(entries.get(b"location", b"").decode(errors="replace"))
    return locations


def _tensors_within(message: Message) -> Iterator[OnnxOutline.Tensor]:
    if isinstance(message, OnnxOutline.Tensor):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors_within(child)
