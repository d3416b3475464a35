"""The calls that look inside classifiers and segmentation networks. Layers go by tensor name."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import numpy.typing as npt

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel, Channel, find_layer
from weaklink.remote.batches import UploadedModel, call_in_batches, channel_set, encoded
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True)
class GroupResponses:
    """For one image, by group: its map's largest value, where that is, and any whole map."""

    peaks: Sequence[float]
    positions: Sequence[int]
    maps: list[Array]


def get_maps(
    model: UploadedModel,
    inputs: Inputs,
    groups: Sequence[Iterable[AnyChannel]],
    whole: bool = False,
) -> Iterator[GroupResponses]:
    messages = [channel_set(group) for group in groups]

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.GetMapsRequest:
        return pb.GetMapsRequest(batch=batch, groups=messages, whole=whole)

    largest = max(math.prod(layer.size) for layer in model.layers) if whole else 0
    batches = call_in_batches(
        model, inputs, request, pb.GetMapsResponse, model.info.cost, 4 * len(groups) * largest
    )
    for response in chain.from_iterable(batches):
        maps = [decode(tensor) for tensor in response.maps]
        yield GroupResponses(list(response.peaks), list(response.positions), maps)


def sample(model: UploadedModel, inputs: Inputs, points: Mapping[str, Array]) -> dict[str, Array]:
    """From positions [images, points] to the values there, [images * points, channels]."""

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.SampleRequest:
        return pb.SampleRequest(batch=batch, points=_of_rows(points, rows))

    reply_bytes = sum(
        4 * find_layer(model.info.layers, tensor).channels * positions.shape[1]
        for tensor, positions in points.items()
    )
    batches = call_in_batches(
        model, inputs, request, pb.SampleResponse, model.info.cost, reply_bytes
    )
    parts = [response.values for (response,) in batches]
    return {tensor: np.concatenate([decode(part[tensor]) for part in parts]) for tensor in points}


def intervene(
    model: UploadedModel,
    inputs: Inputs,
    sets: Sequence[Iterable[AnyChannel]],
    points: Mapping[str, Array],
    edges: Mapping[str, Array],
) -> dict[str, Array]:
    """For each watched layer: counts [sets, channels, bin when untouched, bin with the set off].

    `points` are positions [images, points], and `edges` those of the bins, [channels, bins - 1].
    """
    messages = [channel_set(channels) for channels in sets]

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.InterveneRequest:
        return pb.InterveneRequest(
            batch=batch, sets=messages, points=_of_rows(points, rows), edges=encoded(edges)
        )

    cost = len(sets) * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.InterveneResponse, cost)
    return _summed((response.counts for (response,) in batches), points, np.int32)


def dissect(
    model: UploadedModel,
    inputs: Inputs,
    read_masks: Callable[[Sequence[int]], Array],
    ranges: Mapping[str, Array],
    bins: int,
    thresholds: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """For each layer in `ranges`: histograms [channels, bins].

    With thresholds, it gives instead the overlaps with the masks, [variants, labels, channels].
    """

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.DissectRequest:
        return pb.DissectRequest(
            batch=batch,
            masks=encode(read_masks(rows)),
            ranges=encoded(ranges),
            bins=bins,
            thresholds=encoded(thresholds or {}),
        )

    batches = call_in_batches(model, inputs, request, pb.DissectResponse, 4 * model.info.cost)
    return _summed((response.counts for (response,) in batches), ranges, np.int64)


def score(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Sequence[Channel]]
) -> Iterator[dict[int, Array]]:
    """For each image, and each class that is predicted in it: totals [1 + sets, 3].

    The untouched model comes first. Over the pixels first predicted as the class, the totals are
    its probability and how many still are. The third is how many pixels now are.
    """
    messages = [channel_set(channels) for channels in sets]

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.ScoreRequest:
        return pb.ScoreRequest(batch=batch, sets=messages)

    tensors = {tensor for channels in sets for tensor, _ in channels}
    cost = model.info.cost + len(sets) * _suffix_cost(model, tensors)
    for response in chain.from_iterable(
        call_in_batches(model, inputs, request, pb.ScoreResponse, cost)
    ):
        by_class = np.moveaxis(decode(response.totals), 2, 0)
        yield dict(zip(response.classes, by_class, strict=True))


@dataclass(frozen=True)
class Perturbed:
    """One image's output over all the passes. A classifier's has one pixel."""

    # Summed over the classes: [height, width].
    variance: Array
    # Over passes and pixels: [classes].
    mean: Array
    # The untouched model's class, and its probability: [height, width].
    prediction: Array
    confidence: Array


def perturb(
    model: UploadedModel, inputs: Inputs, factors: Mapping[str, Array], raw: bool = False
) -> Iterator[Perturbed]:
    """`factors` multiply the channels, [passes, channels]. `raw` takes no softmax of the output."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.PerturbRequest:
        return pb.PerturbRequest(batch=batch, factors=encoded(factors), raw=raw)

    passes = max(map(len, factors.values()), default=0)
    cost = model.info.cost + passes * _suffix_cost(model, factors)
    batches = call_in_batches(model, inputs, request, pb.PerturbResponse, cost)
    for response in chain.from_iterable(batches):
        yield Perturbed(
            variance=decode(response.variance),
            mean=decode(response.mean),
            prediction=decode(response.prediction),
            confidence=decode(response.confidence),
        )


def _suffix_cost(model: UploadedModel, tensors: Iterable[str]) -> int:
    """The multiply-adds from the first of these layers to the output."""
    return max((find_layer(model.info.layers, tensor).cost for tensor in tensors), default=0)


def _of_rows(arrays: Mapping[str, Array], rows: Sequence[int]) -> dict[str, pb.Tensor]:
    return encoded({tensor: values[list(rows)] for tensor, values in arrays.items()})


def _summed(
    parts: Iterable[Mapping[str, pb.Tensor]], tensors: Iterable[str], dtype: npt.DTypeLike
) -> dict[str, Array]:
    totals = dict.fromkeys(tensors, np.zeros((), dtype))
    for counts in parts:
        totals = {tensor: total + decode(counts[tensor]) for tensor, total in totals.items()}
    return totals
