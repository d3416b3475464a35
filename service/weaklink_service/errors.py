"""Failures whose message is meant for the caller.

The class of an error decides its gRPC status. Some also have a reason and fields, which let a
client act on them, or add advice in its own terms. So no message here names a client's option.
"""

from weaklink_proto.v1 import weaklink_pb2 as pb

NO_GRADIENT = "weaklink has no gradient for"


class ServiceError(Exception):
    """A fault of the service itself."""

    def __init__(
        self,
        message: str = "",
        reason: pb.ErrorReason.ValueType = pb.ERROR_REASON_UNSPECIFIED,
        **fields: str,
    ) -> None:
        """The .proto lists each reason's fields."""
        super().__init__(message)
        self.reason = reason
        self.fields = fields


class InputError(ServiceError):
    """The model or the request is at fault."""


class LimitError(InputError):
    """The model is past one of the server's limits."""


class UnknownModelError(ServiceError):
    """The store does not hold the model."""


class DeviceError(ServiceError):
    """The device cannot do the work."""


class OutOfMemoryError(DeviceError):
    """A batch did not fit."""


class WorkerDiedError(ServiceError):
    """The worker ended in the middle of a call."""


class BusyError(ServiceError):
    """The call may succeed later."""


class CancelledError(ServiceError):
    """The caller went away."""


def needs_scores(message: str, suggestion: str = "") -> InputError:
    """Naming the scores would settle it. `suggestion` is a tensor that would do."""
    return InputError(message, pb.ERROR_REASON_NEEDS_SCORES, suggestion=suggestion)


def not_finite(what: str, row: int, suppressed: str = "") -> InputError:
    """`what` is such as "a score", and `suppressed` lists the channels that were off."""
    while_off = f" with {suppressed} off" if suppressed else ""
    return InputError(
        f"The model gave {what} that is not finite for row {row} of the images{while_off}.",
        pb.ERROR_REASON_NOT_FINITE,
        what=what,
        row=str(row),
        suppressed=suppressed,
    )


def unknown_candidate() -> UnknownModelError:
    return UnknownModelError(
        "The server does not hold the candidate. Upload it. The server's cache must have room for "
        "both models at once (WEAKLINK_CACHE_BYTES).",
        pb.ERROR_REASON_UNKNOWN_CANDIDATE,
    )


def out_of_memory(where: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"The {where} ran out of memory. Give the batches less of it.",
        pb.ERROR_REASON_SHORT_OF_MEMORY,
    )
