"""The calls that describe a model and run it."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import TaskChoice
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel, Layer
from weaklink.remote.batches import (
    UploadedModel,
    call_in_batches,
    channel_set,
    each_response,
    model_ref,
)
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
    """Ask the service what a model is. The model is uploaded first, if the service lacks it."""
    model = model_ref(files, output, choice)
    request = pb.DescribeRequest(model=model, image_shape=shape, size_hint=size_hint)
    (response,) = transport.call(request, pb.DescribeResponse, [files])
    return ModelInfo.of(response)


def predict(
    model: UploadedModel, inputs: Inputs, off: Iterable[AnyChannel] = (), as_shipped: bool = False
) -> Generator[Array, None, None]:
    """Yield the model's scores, [images, classes], a batch at a time.

    `as_shipped` runs the untouched file in a default ONNX Runtime session on the CPU.
    """
    request = pb.PredictRequest(off=channel_set(off), as_shipped=as_shipped)
    for responses in call_in_batches(
        model, inputs, request, pb.PredictResponse, model.info.cost, fills_lanes=True
    ):
        yield np.stack([decode(response.scores) for response in responses])


def get_activations(model: UploadedModel, inputs: Inputs, layer: Layer) -> Iterator[Array]:
    """Yield each image's values at the layer."""
    at_layer = replace(model, chosen=(layer.tensor,))
    request = pb.GetActivationsRequest()
    reply_bytes = 4 * math.prod(layer.shape)
    responses = each_response(
        at_layer, inputs, request, pb.GetActivationsResponse, model.info.cost, reply_bytes
    )
    return (decode(response.values) for response in responses)


@dataclass(frozen=True)
class ChannelSummary:
    """Each channel's mean and extremes over the positions of one image. Every field is [channels]."""

    mean: Array
    minimum: Array
    maximum: Array


def summarize(model: UploadedModel, inputs: Inputs) -> Iterator[dict[str, ChannelSummary]]:
    """Yield each image's summary of every chosen layer, by tensor name."""
    request = pb.SummarizeRequest()
    for response in each_response(model, inputs, request, pb.SummarizeResponse, model.info.cost):
        by_layer = [decode(response.summaries[tensor]) for tensor in model.chosen]
        for of_image in zip(*by_layer, strict=True):
            pairs = zip(model.chosen, of_image, strict=True)
            yield {tensor: ChannelSummary(*rows) for tensor, rows in pairs}


def compare_statistics(model: UploadedModel, inputs: Inputs) -> float:
    """Measure how unlike the training images these are, by the model's first BatchNorm.

    The distance is near 0 for a good fit.
    """
    request = pb.CompareStatisticsRequest()
    responses = each_response(model, inputs, request, pb.CompareStatisticsResponse, model.info.cost)
    return float(np.mean([response.distance for response in responses]))


def suppress(
    model: UploadedModel, inputs: Inputs, sets: Sequence[Iterable[AnyChannel]]
) -> Iterator[Array]:
    """Yield the classes that are predicted with each set off, [sets, images], a batch at a time."""
    request = pb.SuppressRequest(sets=map(channel_set, sets))
    cost = len(sets) * model.info.cost
    responses = each_response(model, inputs, request, pb.SuppressResponse, cost)
    return (decode(response.predictions) for response in responses)
