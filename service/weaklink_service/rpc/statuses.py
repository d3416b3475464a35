"""The one table from errors to gRPC statuses."""

from grpc import StatusCode

from weaklink_service import errors

# The most specific come first.
STATUSES: dict[type[Exception], StatusCode] = {
    errors.LimitError: StatusCode.OUT_OF_RANGE,
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.UnknownModelError: StatusCode.NOT_FOUND,
    errors.DeviceError: StatusCode.FAILED_PRECONDITION,
    errors.WorkerDiedError: StatusCode.ABORTED,
    errors.BusyError: StatusCode.RESOURCE_EXHAUSTED,
    errors.CancelledError: StatusCode.CANCELLED,
    Exception: StatusCode.INTERNAL,
}
# gRPC drops a status whose text, percent-encoded, passes 8 KB.
LONGEST_BYTES = 2000


def status(error: Exception) -> tuple[StatusCode, str]:
    """Only the service's own errors keep their text: any other could hold a path."""
    code = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
    known = isinstance(error, errors.ServiceError)
    text = str(error) if known else "The service failed. Its log says more."
    return code, text.encode(errors="replace")[:LONGEST_BYTES].decode(errors="ignore")
