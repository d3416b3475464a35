"""Messages between the server and a worker: a kind, and bytes. Nothing is ever unpickled."""

import json
import struct
from typing import IO

from weaklink_service import errors

_HEADER = struct.Struct("<cQ")
# To a worker. CALL carries the method and the models' parts as JSON, and REQUEST follows it.
CALL = b"c"
REQUEST = b"q"
CANCEL = b"x"
# From a worker. A call ends with DONE or ERROR.
RESPONSE = b"r"
DONE = b"d"
ERROR = b"e"
# Also from a worker: it is still making progress.
BEAT = b"b"


def send(pipe: IO[bytes], kind: bytes, payload: bytes = b"") -> None:
    pipe.write(_HEADER.pack(kind, len(payload)))
    pipe.write(payload)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[bytes, bytes]:
    """Raises EOFError once the other end has gone."""
    header = pipe.read(_HEADER.size)
    if len(header) == _HEADER.size:
        kind, size = _HEADER.unpack(header)
        if len(payload := pipe.read(size)) == size:
            return kind, payload
    raise EOFError


def encode_error(error: errors.ServiceError) -> bytes:
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return json.dumps([public.__name__, str(error), error.reason, error.fields]).encode()


def decode_error(payload: bytes) -> errors.ServiceError:
    name, message, reason, fields = json.loads(payload)
    error: errors.ServiceError = getattr(errors, name)(message, reason, **fields)
    return error
