"""The calls that run an image with some channels' values taken from another run, its donor's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import Decisions
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel
from weaklink.remote.batches import UploadedModel, channel_set, each_response
from weaklink.remote.decision_calls import decisions_of
from weaklink.remote.gradient_calls import GRADIENT_PASSES
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True)
class Patching:
    """One run, in which the `patched` channels take the donor's values and those `off` are suppressed."""

    patched: Sequence[AnyChannel] = ()
    off: Sequence[AnyChannel] = ()


@dataclass(frozen=True)
class PatchedImage:
    """One image's results."""

    # How far each patching's scores are from the donor's: [patchings].
    divergences: Array
    # These are the donor's decisions and then each patching's, if the call asked for them.
    decisions: list[Decisions]


def patch(
    model: UploadedModel,
    inputs: Inputs,
    donors: Inputs | None,
    patchings: Sequence[Patching],
    with_decisions: bool = False,
) -> Iterator[PatchedImage]:
    """Yield each image's results under every patching. With no donors, each image is its own."""
    messages = [
        pb.Patching(patched=channel_set(own.patched), off=channel_set(own.off)) for own in patchings
    ]

    def request(rows: Sequence[int]) -> pb.PatchRequest:
        given = encode(donors.read(rows)) if donors else None
        return pb.PatchRequest(donors=given, patchings=messages, with_decisions=with_decisions)

    info = model.info
    runs = 1 + len(patchings)
    reply_bytes = with_decisions * runs * (math.prod(info.map_size) + 4 * info.classes)
    for response in each_response(
        model, inputs, request, pb.PatchResponse, runs * info.cost, reply_bytes
    ):
        decided = [response.donor, *response.patched] if with_decisions else []
        yield PatchedImage(np.array(response.divergences), [*map(decisions_of, decided)])


def estimate_passes(with_gradients: bool) -> int:
    """Count the plain passes that `estimate_patches` costs for one image."""
    return 2 * (1 + with_gradients * GRADIENT_PASSES)


def estimate_patches(
    model: UploadedModel, inputs: Inputs, donors: Inputs, with_gradients: bool
) -> Iterator[dict[str, Array]]:
    """Yield how much each channel's patch promises for each image: [channels] by tensor name.

    The .proto describes the figures, under EstimatePatchesResponse.
    """

    def request(rows: Sequence[int]) -> pb.EstimatePatchesRequest:
        given = encode(donors.read(rows))
        return pb.EstimatePatchesRequest(donors=given, with_gradients=with_gradients)

    cost = estimate_passes(with_gradients) * model.info.cost
    for response in each_response(model, inputs, request, pb.EstimatePatchesResponse, cost):
        yield {tensor: decode(response.estimates[tensor]) for tensor in model.chosen}
