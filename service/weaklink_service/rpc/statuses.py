"""The one table from errors to gRPC statuses, and the standard details that go with them."""

from dataclasses import dataclass

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from weaklink_proto import ERROR_DOMAIN
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service import errors

# The most specific come first.
CODES: dict[type[Exception], StatusCode] = {
    errors.LimitError: StatusCode.OUT_OF_RANGE,
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.UnknownModelError: StatusCode.NOT_FOUND,
    errors.DeviceError: StatusCode.FAILED_PRECONDITION,
    errors.WorkerDiedError: StatusCode.ABORTED,
    errors.BusyError: StatusCode.RESOURCE_EXHAUSTED,
    errors.CancelledError: StatusCode.CANCELLED,
    Exception: StatusCode.INTERNAL,
}
# gRPC drops trailers that pass 8 KB. A message can take three times its bytes, percent-encoded,
# and details repeat it.
MESSAGE_BYTES = 2000
MESSAGE_BYTES_WITH_DETAILS = 1400
FIELD_BYTES = 500

Trailers = tuple[tuple[str, str | bytes], ...]


@dataclass(frozen=True)
class Status:
    code: StatusCode
    message: str
    trailers: Trailers = ()


def status_of(error: Exception) -> Status:
    code = next(code for kind, code in CODES.items() if isinstance(error, kind))
    if not isinstance(error, errors.ServiceError):
        # Its text could hold a path.
        return Status(code, "The service failed. Its log says more.")
    if isinstance(error, errors.BusyError):
        return Status(code, _shortened(str(error), MESSAGE_BYTES), (("retry-after", "1"),))
    if not error.reason:
        return Status(code, _shortened(str(error), MESSAGE_BYTES))

    message = _shortened(str(error), MESSAGE_BYTES_WITH_DETAILS)
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(
            domain=ERROR_DOMAIN,
            reason=pb.ErrorReason.Name(error.reason),
            metadata={name: _shortened(text, FIELD_BYTES) for name, text in error.fields.items()},
        )
    )
    return Status(code, message, tuple(rpc_status.to_status(status).trailing_metadata))


def _shortened(text: str, most_bytes: int) -> str:
    return text.encode(errors="replace")[:most_bytes].decode(errors="ignore")
