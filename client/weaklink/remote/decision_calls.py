"""The calls that give a model's decisions, and the flips under sets of channels, for any task."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel
from weaklink.remote.batches import UploadedModel, call_in_batches, channel_set
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# The .proto describes these under Changes.
CHANGE_FIELDS: list[tuple[str, str]] = [
    ("decision", "i4"), ("before", "i4"), ("after", "i4"), ("within", "i4"), ("box", "4f4"),
]  # fmt: skip
# `set` and `image` are places in the call.
JOINT_FLIP = np.dtype([("set", "i4"), ("image", "i4"), *CHANGE_FIELDS])
# From rows of the inputs to a segmenter's masks at its output's size, or to None.
Regions = Callable[[Sequence[int]], Array | None]


@dataclass(frozen=True)
class JointBatch:
    """One call's results."""

    clean: list[Decisions]
    flips: Array


def decide(
    model: UploadedModel,
    inputs: Inputs,
    off: Iterable[AnyChannel] = (),
    as_shipped: bool = False,
    with_weak: bool = False,
) -> Generator[list[Decisions], None, None]:
    """A batch at a time. `with_weak` adds a detector's objects that score too low to count."""
    channels = channel_set(off)

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.DecideRequest:
        return pb.DecideRequest(
            batch=batch, off=channels, as_shipped=as_shipped, with_weak=with_weak
        )

    info = model.info
    reply_bytes = math.prod(info.map_size) + 4 * info.classes
    for responses in call_in_batches(
        model, inputs, request, pb.DecideResponse, info.cost, reply_bytes
    ):
        yield [decisions_of(response.decisions) for response in responses]


def get_flips(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Iterable[AnyChannel]], regions: Regions
) -> Iterator[JointBatch]:
    messages = [channel_set(channels) for channels in sets]

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.GetFlipsRequest:
        return pb.GetFlipsRequest(
            batch=batch, sets=messages, regions=encoded_regions(regions(rows))
        )

    cost = (len(sets) + 1) * model.info.cost
    for (response,) in call_in_batches(model, inputs, request, pb.GetFlipsResponse, cost):
        tables = [np.empty(0, JOINT_FLIP)]
        for part in response.flips:
            tables.append(np.zeros(len(part.sets), JOINT_FLIP))
            tables[-1]["set"] = part.sets
            tables[-1]["image"] = part.images
            fill_changes(tables[-1], part.changes)
        yield JointBatch([*map(decisions_of, response.clean)], np.concatenate(tables))


def encoded_regions(regions: Array | None) -> pb.Tensor | None:
    return None if regions is None else encode(regions.astype(np.int32))


def decisions_of(message: pb.Decisions) -> Decisions:
    classes = np.array(message.classes, int)
    scores = np.array(message.scores, np.float64)
    if message.HasField("pixels"):
        return Decisions(classes, scores, pixels=decode(message.pixels))
    return Decisions(classes, scores, np.array(message.boxes, np.float64).reshape(-1, 4))


def fill_changes(flips: Array, message: pb.Changes) -> None:
    """`flips` has the CHANGE_FIELDS, and a row for each change."""
    flips["decision"] = message.decisions
    flips["before"] = message.before
    flips["after"] = message.after
    flips["within"] = message.within or NOTHING
    if message.boxes:
        flips["box"] = np.reshape(message.boxes, (-1, 4))
