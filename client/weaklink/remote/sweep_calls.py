"""The sweep: suppress each channel in turn, and get the decisions that flip."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import Decisions, top_decisions
from weaklink.errors import ServiceError
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel, Channel, sweep_cost
from weaklink.remote.batches import (
    UploadedModel,
    call_on_rows,
    channel_set,
    progress_watcher,
    split_rows,
)
from weaklink.remote.decision_calls import (
    CHANGE_FIELDS,
    decisions_of,
    encoded_regions,
    fill_changes,
)
from weaklink.remote.transport import overlapped
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# One flip of a sweep. `image` counts from the start of the batch.
FLIP_COLUMNS = np.dtype(
    [("image", "i4"), ("channel", "i4"), ("cosine", "f8"), ("value_ratio", "f8"), *CHANGE_FIELDS]
)


@dataclass(frozen=True)
class SweptBatch:
    """What one call of a sweep found."""

    rows: Sequence[int]
    # The untouched model's decisions about each image.
    decisions: list[Decisions]
    # Pairs of a tensor name and some of its flips, as FLIP_COLUMNS.
    flips: list[tuple[str, Array]]
    # How far each suppression moved the decisions: [images, channels], by tensor name.
    shifts: dict[str, Array]
    # How the sweep ran, as the .proto describes it under Method.
    path: str
    notes: list[str]
    skipped: int
    near_ties: int
    multiply_adds: int


@dataclass(frozen=True)
class Speed:
    """The seconds that one image takes, with all the service's devices busy."""

    # The time to suppress every channel of the chosen layers.
    sweep: float
    # The time to run the whole model once.
    plain_pass: float


def estimate_sweep(model: UploadedModel, inputs: Inputs) -> Speed:
    """Estimate the speed of a sweep, by timing a few suppressions of the first image."""
    request = pb.EstimateSweepRequest()
    (response,) = call_on_rows(model, inputs, [0], request, pb.EstimateSweepResponse)
    slots = model.transport.info.slots
    return Speed(response.sweep_seconds / slots, response.pass_seconds / slots)


def sweep(
    model: UploadedModel, inputs: Inputs, only: Sequence[AnyChannel] = ()
) -> Iterator[SweptBatch]:
    """Sweep all the inputs, in as many calls as they need."""
    batches = split_rows(model, inputs, sweep_cost(model.layers))
    call = functools.partial(sweep_rows, model, inputs, only=only)
    return overlapped(model.transport, call, batches)


def sweep_rows(
    model: UploadedModel,
    inputs: Inputs,
    rows: Sequence[int],
    advance: Callable[[float], None] = lambda _: None,
    weights: Mapping[str, float] | None = None,
    only: Iterable[AnyChannel] = (),
    regions: Array | None = None,
    is_brief: bool = False,
    is_exact: bool = False,
    pairs: Array | None = None,
) -> SweptBatch:
    """Sweep some rows in one call, over every channel of the chosen layers or over `only` these.

    Each suppression that is settled advances the progress by its layer's weight, or by 1.
    `is_brief` says that too few images will follow to repay tuning. `is_exact` runs each
    suppression on the whole model. `pairs` is [rows, channels], with the channels of one layer
    after another's. Only the pairs that it marks are run, and the others have a shift of 0.
    """
    request = pb.SweepRequest(
        only=channel_set(only),
        regions=encoded_regions(regions),
        is_brief=is_brief,
        is_exact=is_exact,
        pairs=None if pairs is None else encode(pairs.astype(np.uint8)),
    )

    def settled(responses: list[pb.SweepResponse]) -> float:
        parts = _flips(responses)
        return sum(part.settled * (weights[part.layer] if weights else 1) for part in parts)

    watch = progress_watcher(settled, advance)
    responses = call_on_rows(model, inputs, rows, request, pb.SweepResponse, watch)
    clean = [response.clean for response in responses if response.HasField("clean")]
    scored = [decode(part.scores) for part in clean if part.HasField("scores")]
    scores = np.concatenate(scored or [np.empty((0, 1))])
    decisions = [decisions_of(message) for part in clean for message in part.decisions]
    if len(scores) + len(decisions) != len(rows) or not responses[-1].HasField("method"):
        raise ServiceError("The server ended a sweep early. Run the same command again.")
    if pairs is not None and sum(part.settled for part in _flips(responses)) > pairs.sum():
        raise ServiceError("The server is too old to sweep only some suppressions. Upgrade it.")
    method = responses[-1].method
    predictions = scores.argmax(axis=1)
    return SweptBatch(
        rows=rows,
        decisions=decisions or top_decisions(scores),
        flips=[(message.layer, _columns(message, predictions)) for message in _flips(responses)],
        shifts={tensor: _shifts(responses, tensor) for tensor in model.chosen},
        path=method.path,
        notes=list(method.notes),
        skipped=method.skipped,
        near_ties=method.near_ties,
        multiply_adds=method.multiply_adds,
    )


def exact_shifts(model: UploadedModel, inputs: Inputs, channels: Sequence[Channel]) -> Array:
    """Measure shifts [images, channels] on the whole model, where no tuning or batching rounds them."""

    def call(rows: range) -> Array:
        shifts = sweep_rows(model, inputs, rows, only=channels, is_exact=True).shifts
        return np.stack([shifts[tensor][:, index] for tensor, index in channels], axis=1)

    batches = split_rows(model, inputs, len(channels) * model.info.cost)
    return np.vstack(list(overlapped(model.transport, call, batches)))


def _flips(responses: list[pb.SweepResponse]) -> list[pb.Flips]:
    return [response.flips for response in responses if response.HasField("flips")]


def _shifts(responses: list[pb.SweepResponse], tensor: str) -> Array:
    parts = _flips(responses)
    return np.concatenate([decode(part.shifts) for part in parts if part.layer == tensor])


def _columns(message: pb.Flips, predictions: Array) -> Array:
    """Turn flips into a table of FLIP_COLUMNS. A classifier's flips start from its `predictions`."""
    flips = np.zeros(len(message.images), FLIP_COLUMNS)
    flips["image"] = message.images
    flips["channel"] = message.channels
    if len(predictions):
        flips["before"] = predictions[flips["image"]]
        flips["after"] = message.after
    else:
        fill_changes(flips, message.changes)
    flips["cosine"] = message.cosines
    flips["value_ratio"] = message.value_ratios
    return flips
