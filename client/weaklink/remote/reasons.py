"""The one table from the service's reasons for a failure to the client's types of error."""

from collections.abc import Mapping

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from weaklink.errors import (
    CudaUnusableError,
    NeedsBackgroundError,
    NeedsLayersError,
    NeedsObjectnessError,
    NeedsScoresError,
    NeedsShapeError,
    NeedsTaskError,
    NoGradientError,
    NotFiniteError,
    ShortOfMemoryError,
    UnknownLayerError,
    WeaklinkError,
)
from weaklink_proto import ERROR_DOMAIN
from weaklink_proto.v1 import weaklink_pb2 as pb


def typed_error(
    general: type[WeaklinkError], message: str, reason: int, fields: Mapping[str, str]
) -> WeaklinkError:
    """`general` is the type for a failure with no reason, or with one that is new to this client."""
    match reason:
        case pb.ERROR_REASON_NEEDS_SHAPE:
            return NeedsShapeError(message)
        case pb.ERROR_REASON_NEEDS_SCORES:
            return NeedsScoresError(message, fields["suggestion"])
        case pb.ERROR_REASON_NEEDS_TASK:
            return NeedsTaskError(message, fields["suggestion"])
        case pb.ERROR_REASON_NEEDS_OBJECTNESS:
            return NeedsObjectnessError(message)
        case pb.ERROR_REASON_NEEDS_BACKGROUND:
            return NeedsBackgroundError(message)
        case pb.ERROR_REASON_NEEDS_LAYERS:
            return NeedsLayersError(message)
        case pb.ERROR_REASON_UNKNOWN_LAYER:
            return UnknownLayerError(message)
        case pb.ERROR_REASON_NO_GRADIENT:
            return NoGradientError(message)
        case pb.ERROR_REASON_NOT_FINITE:
            return NotFiniteError(fields["what"], int(fields["row"]), fields["suppressed"])
        case pb.ERROR_REASON_SHORT_OF_MEMORY:
            return ShortOfMemoryError(message)
        case pb.ERROR_REASON_CUDA_UNUSABLE:
            return CudaUnusableError(message)
    return general(message)


def error_of_call(general: type[WeaklinkError], call: grpc.RpcError) -> WeaklinkError:
    """By the ErrorInfo among the status's standard details, if it has one."""
    status = rpc_status.from_call(call)
    info = error_details_pb2.ErrorInfo()
    for detail in status.details if status else ():
        if detail.Unpack(info) and info.domain == ERROR_DOMAIN:
            reason = dict(pb.ErrorReason.items()).get(info.reason, pb.ERROR_REASON_UNSPECIFIED)
            return typed_error(general, status.message, reason, info.metadata)
    return general(call.details())
