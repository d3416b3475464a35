"""The calls that look inside classifiers and segmentation networks. Layers go by tensor name."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel, Channel, find_layer
from weaklink.remote.batches import UploadedModel, channel_set, each_response, encoded
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True)
class GroupResponses:
    """How groups of channels respond to one image. A group's map is the mean of its positive values."""

    # The largest value of each group's map, and its position in row-major order.
    peaks: Sequence[float]
    positions: Sequence[int]
    # The list is empty unless the whole maps were asked for.
    maps: list[Array]


def get_maps(
    model: UploadedModel,
    inputs: Inputs,
    groups: Sequence[Iterable[AnyChannel]],
    whole: bool = False,
) -> Iterator[GroupResponses]:
    """Yield each image's responses. The channels of a group must share a layer."""
    request = pb.GetMapsRequest(groups=map(channel_set, groups), whole=whole)
    largest = max(math.prod(layer.size) for layer in model.layers) if whole else 0
    reply_bytes = 4 * len(groups) * largest
    cost = model.info.cost
    for response in each_response(model, inputs, request, pb.GetMapsResponse, cost, reply_bytes):
        maps = [decode(tensor) for tensor in response.maps]
        yield GroupResponses(list(response.peaks), list(response.positions), maps)


def sample(model: UploadedModel, inputs: Inputs, points: Mapping[str, Array]) -> dict[str, Array]:
    """Read each layer's values at some positions: [images, points] -> [images * points, channels]."""

    def request(rows: Sequence[int]) -> pb.SampleRequest:
        return pb.SampleRequest(points=_of_rows(points, rows))

    reply_bytes = sum(
        4 * find_layer(model.info.layers, tensor).channels * positions.shape[1]
        for tensor, positions in points.items()
    )
    cost = model.info.cost
    responses = each_response(model, inputs, request, pb.SampleResponse, cost, reply_bytes)
    parts = [response.values for response in responses]
    return {tensor: np.concatenate([decode(part[tensor]) for part in parts]) for tensor in points}


def intervene(
    model: UploadedModel,
    inputs: Inputs,
    sets: Sequence[Iterable[AnyChannel]],
    points: Mapping[str, Array],
    edges: Mapping[str, Array],
) -> dict[str, Array]:
    """Count how the values of later layers move between bins when each set is turned off.

    `points` names the layers to watch and their positions, [images, points]. `edges` parts their
    bins, [channels, bins - 1]. A layer's counts are [sets, channels, bin before, bin after].
    """
    messages = [channel_set(channels) for channels in sets]

    def request(rows: Sequence[int]) -> pb.InterveneRequest:
        return pb.InterveneRequest(
            sets=messages, points=_of_rows(points, rows), edges=encoded(edges)
        )

    cost = len(sets) * model.info.cost
    responses = each_response(model, inputs, request, pb.InterveneResponse, cost)
    return _summed(responses, points, np.int32)


def dissect(
    model: UploadedModel,
    inputs: Inputs,
    read_masks: Callable[[Sequence[int]], Array],
    ranges: Mapping[str, Array],
    bins: int,
    thresholds: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """Make a histogram of each channel, [channels, bins], for each layer in `ranges`.

    If thresholds are given, it instead counts the pixels of each of the masks' labels at which each
    channel is on, [variants, labels, channels].
    """

    def request(rows: Sequence[int]) -> pb.DissectRequest:
        return pb.DissectRequest(
            masks=encode(read_masks(rows)),
            ranges=encoded(ranges),
            bins=bins,
            thresholds=encoded(thresholds or {}),
        )

    responses = each_response(model, inputs, request, pb.DissectResponse, 4 * model.info.cost)
    return _summed(responses, ranges, np.int64)


def score(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Sequence[Channel]]
) -> Iterator[dict[int, Array]]:
    """Yield, for each image, what the sets do to each class that is predicted in it.

    A class's totals are [1 + sets, 3], with the untouched model first. Over the pixels that were
    first predicted as the class, they are its summed probability and how many still are predicted
    as it. The third is how many pixels of the whole image now are.
    """
    request = pb.ScoreRequest(sets=map(channel_set, sets))
    tensors = {tensor for channels in sets for tensor, _ in channels}
    cost = model.info.cost + len(sets) * _suffix_cost(model, tensors)
    for response in each_response(model, inputs, request, pb.ScoreResponse, cost):
        by_class = np.moveaxis(decode(response.totals), 2, 0)
        yield dict(zip(response.classes, by_class, strict=True))


@dataclass(frozen=True)
class Perturbed:
    """One image's output over all the passes. A classifier's has one pixel."""

    # The variance over the passes, summed over the classes: [height, width].
    variance: Array
    # The mean over the passes and the pixels: [classes].
    mean: Array
    # The untouched model's class, and its probability: [height, width].
    prediction: Array
    confidence: Array
    # A classifier's untouched scores: [classes]. It is None if the server does not send them.
    scores: Array | None


def perturb(
    model: UploadedModel, inputs: Inputs, factors: Mapping[str, Array], raw: bool = False
) -> Iterator[Perturbed]:
    """Yield how each image's output varies when its channels are multiplied by `factors`.

    A layer's factors are [passes, channels]. `raw` takes the output as it is, with no softmax.
    """
    request = pb.PerturbRequest(factors=encoded(factors), raw=raw)
    passes = max(map(len, factors.values()), default=0)
    cost = model.info.cost + passes * _suffix_cost(model, factors)
    for response in each_response(model, inputs, request, pb.PerturbResponse, cost):
        yield Perturbed(
            variance=decode(response.variance),
            mean=decode(response.mean),
            prediction=decode(response.prediction),
            confidence=decode(response.confidence),
            scores=decode(response.scores) if response.HasField("scores") else None,
        )


def _suffix_cost(model: UploadedModel, tensors: Iterable[str]) -> int:
    """Count the multiply-adds from the first of these layers to the output."""
    return max((find_layer(model.info.layers, tensor).cost for tensor in tensors), default=0)


def _of_rows(arrays: Mapping[str, Array], rows: Sequence[int]) -> dict[str, pb.Tensor]:
    return encoded({tensor: values[list(rows)] for tensor, values in arrays.items()})


def _summed(
    responses: Iterable[pb.InterveneResponse | pb.DissectResponse],
    tensors: Iterable[str],
    dtype: npt.DTypeLike,
) -> dict[str, Array]:
    totals = dict.fromkeys(tensors, np.zeros((), dtype))
    for response in responses:
        counts = response.counts
        totals = {tensor: total + decode(counts[tensor]) for tensor, total in totals.items()}
    return totals
