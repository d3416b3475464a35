"""The calls that set a candidate beside its reference: their files, and their decisions."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal, cast

from weaklink.decisions import Decisions
from weaklink.inputs import Inputs
from weaklink.remote.batches import UploadedModel, call_in_batches, call_on_rows
from weaklink.remote.decision_calls import decisions_of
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


@dataclass(frozen=True)
class DecisionPairs:
    """What both files decide, as they ship, about the same images."""

    reference: list[Decisions]
    candidate: list[Decisions]
    # The candidate's with every float16 tensor rounded. It is empty unless that was asked for.
    rounded: list[Decisions]


def decide_both(
    model: UploadedModel, inputs: Inputs, with_weak: bool = False
) -> Generator[DecisionPairs, None, None]:
    """Yield the model's decisions and its candidate's, a batch at a time. Each image is sent once.

    If the candidate has `rounds_float16` set, it is run both without and with that.
    """
    request = pb.DecideBothRequest(with_weak=with_weak)
    info = model.info
    most_runs = 3
    cost = most_runs * info.cost
    reply_bytes = most_runs * (math.prod(info.map_size) + 4 * info.classes)
    for responses in call_in_batches(
        model, inputs, request, pb.DecideBothResponse, cost, reply_bytes, fills_lanes=True
    ):
        yield DecisionPairs(
            reference=[decisions_of(x.reference) for x in responses],
            candidate=[decisions_of(x.candidate) for x in responses],
            rounded=[decisions_of(x.rounded) for x in responses if x.HasField("rounded")],
        )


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
