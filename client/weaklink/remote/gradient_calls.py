"""The calls that need gradients."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import AnyChannel
from weaklink.remote.batches import (
    UploadedModel,
    call_without_images,
    channel_set,
    each_response,
    encoded,
    progress_watcher,
)
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# What a gradient is taken of: a class, by its index, or some channels of one layer.
Target = int | Sequence[AnyChannel]
# A pass forward and one back cost about this many plain ones.
GRADIENT_PASSES = 3


def get_gradients(model: UploadedModel, inputs: Inputs, target: Target) -> Iterator[Array]:
    """Yield the gradient of the target with respect to each image."""
    request = pb.GetGradientsRequest(target=_target(target))
    cost = GRADIENT_PASSES * model.info.cost
    responses = each_response(model, inputs, request, pb.GetGradientsResponse, cost)
    return (decode(response.gradient) for response in responses)


def get_class_maps(
    model: UploadedModel, inputs: Inputs, class_index: int, groups: Sequence[Iterable[AnyChannel]]
) -> Iterator[list[Array]]:
    """Yield each image's Grad-CAM map within each group. Negative values speak against the class."""
    request = pb.GetClassMapsRequest(groups=map(channel_set, groups), class_index=class_index)
    cost = GRADIENT_PASSES * model.info.cost
    for response in each_response(model, inputs, request, pb.GetClassMapsResponse, cost):
        yield [decode(tensor) for tensor in response.maps]


@dataclass(frozen=True)
class LayerEvidence:
    """Where in one layer the evidence for a decision lies. The .proto describes each field."""

    local: Array
    grad_cam: Array
    by_channel: Array


def get_evidence(
    model: UploadedModel, inputs: Inputs, decisions: Sequence[int]
) -> Iterator[dict[str, LayerEvidence]]:
    """Yield the evidence for one decision about each image, by the chosen layers' tensor names.

    A decision is a class, or the number of an object.
    """

    def request(rows: Sequence[int]) -> pb.GetEvidenceRequest:
        return pb.GetEvidenceRequest(decisions=[decisions[row] for row in rows])

    cost = (GRADIENT_PASSES + 1) * model.info.cost
    for response in each_response(model, inputs, request, pb.GetEvidenceResponse, cost):
        fields = response.local, response.grad_cam, response.by_channel
        yield {
            tensor: LayerEvidence(*(decode(field[tensor]) for field in fields))
            for tensor in model.chosen
        }


def get_gain_gradients(
    model: UploadedModel, inputs: Inputs, gains: Mapping[str, Array], targets: Array | None = None
) -> tuple[Array, dict[str, Array]]:
    """Run a classifier with each channel scaled about its fill, for log-probabilities [images, classes].

    If targets of that shape are given, the second result is the gradient of the loss
    -sum(targets * log-probabilities) with respect to each layer's gains.
    """

    def request(rows: Sequence[int]) -> pb.GetGainGradientsRequest:
        batch_targets = None if targets is None else encode(targets[list(rows)])
        return pb.GetGainGradientsRequest(gains=encoded(gains), targets=batch_targets)

    cost = GRADIENT_PASSES * model.info.cost
    parts = list(each_response(model, inputs, request, pb.GetGainGradientsResponse, cost))
    gradients = {
        tensor: np.sum([decode(part.gradients[tensor]) for part in parts], axis=0)
        for tensor in parts[0].gradients
    }
    return np.concatenate([decode(part.log_probabilities) for part in parts]), gradients


@dataclass(frozen=True)
class AscentSettings:
    """How to optimise a picture. The .proto describes each field, under VisualizeRequest."""

    channel_axis: int
    low: Sequence[float]
    high: Sequence[float]
    standardise: bool
    steps: int
    rate: float
    variation: float
    l2: float
    shift: float
    plain: bool
    seed: int


@dataclass(frozen=True)
class OptimisedImage:
    # The picture, [channels, *size], from 0 to 1.
    pixels: Array
    # The same picture, as the model takes it.
    ready: Array
    # The target's value at the start and at the end.
    before: float
    after: float


def visualize(
    model: UploadedModel,
    targets: Sequence[Target],
    settings: AscentSettings,
    advance: Callable[[float], None] = lambda _: None,
) -> list[OptimisedImage]:
    """Optimise an image for each target, in one call. Progress counts the steps of all of them."""
    request = pb.VisualizeRequest(targets=map(_target, targets), **asdict(settings))

    def steps_done(responses: list[pb.VisualizeResponse]) -> int:
        return max(response.steps_done for response in responses)

    watch = progress_watcher(steps_done, advance)
    responses = call_without_images(model, request, pb.VisualizeResponse, watch)
    drawings = [response.drawing for response in responses if response.HasField("drawing")]
    return [
        OptimisedImage(decode(drawing.pixels), decode(drawing.ready), drawing.before, drawing.after)
        for drawing in sorted(drawings, key=lambda drawing: drawing.target)
    ]


def _target(target: Target) -> pb.Target:
    if isinstance(target, int | np.integer):
        return pb.Target(class_index=int(target))
    return pb.Target(channels=channel_set(target))
