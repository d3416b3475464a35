"""The call that sets a candidate's file beside its reference's."""

from dataclasses import dataclass
from typing import Literal, cast

from weaklink.inputs import Inputs
from weaklink.remote.batches import UploadedModel, call_on_rows
from weaklink_proto.v1 import weaklink_pb2 as pb

Form = Literal["QDQ", "QOperator", "dynamic", "float16", "float"]


@dataclass(frozen=True)
class ShippedFile:
    """A model's file as it ships. The .proto describes each field."""

    form: Form
    bytes: int
    milliseconds: float
    has_float16: bool
    metadata: dict[str, str]


@dataclass(frozen=True)
class FilePair:
    """Two files that do the same job."""

    reference: ShippedFile
    candidate: ShippedFile
    # A sentence for each difference in how they are fed and read that was allowed for.
    notes: list[str]


def describe_candidate(model: UploadedModel, inputs: Inputs) -> FilePair:
    """Describe the model's file and its candidate's, and time both on the first image.

    It raises InputError, which names the difference, if they do not do the same job.
    """
    request = pb.DescribeCandidateRequest()
    (response,) = call_on_rows(model, inputs, [0], request, pb.DescribeCandidateResponse)
    return FilePair(_file(response.reference), _file(response.candidate), list(response.notes))


def _file(message: pb.ShippedFile) -> ShippedFile:
    return ShippedFile(
        form=cast(Form, message.form),
        bytes=message.bytes,
        milliseconds=message.milliseconds,
        has_float16=message.has_float16,
        metadata=dict(message.metadata),
    )
