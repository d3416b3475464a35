"""The calls that describe a model and run it."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import TaskChoice
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel, Layer
from weaklink.remote.batches import UploadedModel, call_in_batches, channel_set, model_ref
from weaklink.remote.info import ModelInfo
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink_proto.tensors import decode
from weaklink_proto.v1 import weaklink_pb2 as pb


def describe(
    transport: Transport,
    files: ModelFiles,
    output: str,
    shape: Sequence[int],
    size_hint: Sequence[int],
    choice: TaskChoice,
) -> ModelInfo:
    model = model_ref(files, output, choice)
    request = pb.DescribeRequest(model=model, image_shape=shape, size_hint=size_hint)
    (response,) = transport.call(request, pb.DescribeResponse, files)
    return ModelInfo.of(response)


def predict(
    model: UploadedModel, inputs: Inputs, off: Iterable[AnyChannel] = (), as_shipped: bool = False
) -> Generator[Array, None, None]:
    """The scores, [images, classes], a batch at a time.

    `as_shipped` runs the untouched file in a default ONNX Runtime session on the CPU.
    """
    channels = channel_set(off)

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.PredictRequest:
        return pb.PredictRequest(batch=batch, off=channels, as_shipped=as_shipped)

    for responses in call_in_batches(model, inputs, request, pb.PredictResponse, model.info.cost):
        yield np.stack([decode(response.scores) for response in responses])


def get_activations(model: UploadedModel, inputs: Inputs, layer: Layer) -> Iterator[Array]:
    """Each image's values at the layer."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.GetActivationsRequest:
        return pb.GetActivationsRequest(batch=batch)

    at_layer = replace(model, chosen=(layer.tensor,))
    reply_bytes = 4 * math.prod(layer.shape)
    batches = call_in_batches(
        at_layer, inputs, request, pb.GetActivationsResponse, model.info.cost, reply_bytes
    )
    return (decode(response.values) for response in chain.from_iterable(batches))


@dataclass(frozen=True)
class ChannelSummary:
    """Over one image's positions: [channels] each."""

    mean: Array
    minimum: Array
    maximum: Array


def summarize(model: UploadedModel, inputs: Inputs) -> Iterator[dict[str, ChannelSummary]]:
    """For each image, by the tensor name of each chosen layer."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.SummarizeRequest:
        return pb.SummarizeRequest(batch=batch)

    for (response,) in call_in_batches(
        model, inputs, request, pb.SummarizeResponse, model.info.cost
    ):
        by_layer = [decode(response.summaries[tensor]) for tensor in model.chosen]
        for of_image in zip(*by_layer, strict=True):
            pairs = zip(model.chosen, of_image, strict=True)
            yield {tensor: ChannelSummary(*rows) for tensor, rows in pairs}


def compare_statistics(model: UploadedModel, inputs: Inputs) -> float:
    """How unlike the training images these are, by the model's first BatchNorm."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.CompareStatisticsRequest:
        return pb.CompareStatisticsRequest(batch=batch)

    batches = call_in_batches(model, inputs, request, pb.CompareStatisticsResponse, model.info.cost)
    return float(np.mean([response.distance for (response,) in batches]))


def suppress(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Iterable[AnyChannel]]
) -> Iterator[Array]:
    """The predicted classes with each set off, [sets, images], a batch at a time."""
    messages = [channel_set(channels) for channels in sets]

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.SuppressRequest:
        return pb.SuppressRequest(batch=batch, sets=messages)

    cost = len(sets) * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.SuppressResponse, cost)
    return (decode(response.predictions) for (response,) in batches)
