"""The calls that give a model's decisions, and the flips under sets of channels, for any task."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel
from weaklink.remote.batches import UploadedModel, call_in_batches, channel_set, each_response
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# The columns that say what a flip changed. The .proto describes them under Changes.
CHANGE_FIELDS: list[tuple[str, str]] = [
    ("decision", "i4"), ("before", "i4"), ("after", "i4"), ("within", "i4"), ("box", "4f4"),
]  # fmt: skip
# One flip under a set of channels. `set` and `image` count from the start of the call.
JOINT_FLIP = np.dtype([("set", "i4"), ("image", "i4"), *CHANGE_FIELDS])
# Reads a segmenter's masks for some rows of the inputs, at its output's size. It gives None if
# there are no masks.
Regions = Callable[[Sequence[int]], Array | None]


@dataclass(frozen=True)
class JointBatch:
    """The untouched decisions of one call's images, and their flips as a table of JOINT_FLIP."""

    clean: list[Decisions]
    flips: Array


def decide(
    model: UploadedModel,
    inputs: Inputs,
    off: Iterable[AnyChannel] = (),
    as_shipped: bool = False,
    with_weak: bool = False,
) -> Generator[list[Decisions], None, None]:
    """Yield each image's decisions, a batch at a time.

    `with_weak` adds a detector's objects that score too low to count.
    """
    request = pb.DecideRequest(off=channel_set(off), as_shipped=as_shipped, with_weak=with_weak)
    info = model.info
    reply_bytes = math.prod(info.map_size) + 4 * info.classes
    for responses in call_in_batches(
        model, inputs, request, pb.DecideResponse, info.cost, reply_bytes, fills_lanes=True
    ):
        yield [decisions_of(response.decisions) for response in responses]


def get_flips(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Iterable[AnyChannel]], regions: Regions
) -> Iterator[JointBatch]:
    """Yield the decisions that flip when each set of channels is off, a batch at a time."""
    messages = [channel_set(channels) for channels in sets]

    def request(rows: Sequence[int]) -> pb.GetFlipsRequest:
        return pb.GetFlipsRequest(sets=messages, regions=encoded_regions(regions(rows)))

    cost = (len(sets) + 1) * model.info.cost
    for response in each_response(model, inputs, request, pb.GetFlipsResponse, cost):
        tables = [np.empty(0, JOINT_FLIP)]
        for part in response.flips:
            table = np.zeros(len(part.sets), JOINT_FLIP)
            table["set"] = part.sets
            table["image"] = part.images
            fill_changes(table, part.changes)
            tables.append(table)
        yield JointBatch([*map(decisions_of, response.clean)], np.concatenate(tables))


def encoded_regions(regions: Array | None) -> pb.Tensor | None:
    return None if regions is None else encode(regions.astype(np.int32))


def decisions_of(message: pb.Decisions) -> Decisions:
    classes = np.array(message.classes, int)
    scores = np.array(message.scores, np.float64)
    is_finite = not message.is_not_finite
    if message.HasField("pixels"):
        return Decisions(classes, scores, pixels=decode(message.pixels), is_finite=is_finite)
    boxes = np.array(message.boxes, np.float64).reshape(-1, 4)
    return Decisions(classes, scores, boxes, is_finite=is_finite)


def fill_changes(flips: Array, message: pb.Changes) -> None:
    """Copy the changes into a table that has the CHANGE_FIELDS, and a row for each change."""
    flips["decision"] = message.decisions
    flips["before"] = message.before
    flips["after"] = message.after
    flips["within"] = message.within or NOTHING
    if message.boxes:
        flips["box"] = np.reshape(message.boxes, (-1, 4))
