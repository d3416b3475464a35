"""The calls that need gradients."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs, as_inputs
from weaklink.layers import AnyChannel
from weaklink.remote.batches import (
    UploadedModel,
    call_in_batches,
    call_on_rows,
    channel_set,
    encoded,
    progress_watcher,
)
from weaklink_proto import possession
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# A class index, or channels of one layer.
Target = int | Sequence[AnyChannel]
# A pass forward and one back cost about this many plain ones.
GRADIENT_PASSES = 3


def get_gradients(model: UploadedModel, inputs: Inputs, target: Target) -> Iterator[Array]:
    """The target's gradient at each image."""
    message = _target(target)

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.GetGradientsRequest:
        return pb.GetGradientsRequest(batch=batch, target=message)

    cost = GRADIENT_PASSES * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.GetGradientsResponse, cost)
    return (decode(response.gradient) for response in chain.from_iterable(batches))


def get_class_maps(
    model: UploadedModel, inputs: Inputs, class_index: int, groups: Sequence[Iterable[AnyChannel]]
) -> Iterator[list[Array]]:
    """For each image, each group's Grad-CAM map, not rectified."""
    messages = [channel_set(group) for group in groups]

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.GetClassMapsRequest:
        return pb.GetClassMapsRequest(batch=batch, groups=messages, class_index=class_index)

    cost = GRADIENT_PASSES * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.GetClassMapsResponse, cost)
    for response in chain.from_iterable(batches):
        yield [decode(tensor) for tensor in response.maps]


@dataclass(frozen=True)
class LayerEvidence:
    """The .proto describes each field, under GetEvidenceResponse."""

    local: Array
    grad_cam: Array
    by_channel: Array


def get_evidence(
    model: UploadedModel, inputs: Inputs, decisions: Sequence[int]
) -> Iterator[dict[str, LayerEvidence]]:
    """For each image, by tensor name. A decision is a class, or the number of an object."""

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.GetEvidenceRequest:
        return pb.GetEvidenceRequest(batch=batch, decisions=[decisions[row] for row in rows])

    cost = (GRADIENT_PASSES + 1) * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.GetEvidenceResponse, cost)
    for found in chain.from_iterable(batches):
        parts = found.local, found.grad_cam, found.by_channel
        yield {x: LayerEvidence(*(decode(part[x]) for part in parts)) for x in model.chosen}


def get_gain_gradients(
    model: UploadedModel, inputs: Inputs, gains: Mapping[str, Array], targets: Array | None = None
) -> tuple[Array, dict[str, Array]]:
    """The log-probabilities [images, classes] with each channel scaled about its fill.

    With `targets`, also the gradient of -sum(targets * those) at each layer's gains.
    """

    def request(batch: pb.Batch, rows: Sequence[int]) -> pb.GetGainGradientsRequest:
        own = None if targets is None else encode(targets[list(rows)])
        return pb.GetGainGradientsRequest(batch=batch, gains=encoded(gains), targets=own)

    cost = GRADIENT_PASSES * model.info.cost
    batches = call_in_batches(model, inputs, request, pb.GetGainGradientsResponse, cost)
    responses = [response for (response,) in batches]
    gradients = {
        tensor: np.sum([decode(x.gradients[tensor]) for x in responses], axis=0)
        for tensor in responses[0].gradients
    }
    return np.concatenate([decode(x.log_probabilities) for x in responses]), gradients


def get_map_graph(model: UploadedModel) -> tuple[bytes, list[int]]:
    """For the one chosen layer: the graph that adds Grad-CAM to the file, and its input's shape."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.GetMapGraphRequest:
        return pb.GetMapGraphRequest(batch=batch, proof=possession(model.files.paths))

    responses = call_on_rows(model, _blank(model), [0], request, pb.GetMapGraphResponse)
    return b"".join(response.chunk for response in responses), list(responses[0].input_shape)


def _blank(model: UploadedModel) -> Inputs:
    """For a call whose one image only gives the shape."""
    return as_inputs(np.zeros((1, *model.info.image_shape), model.info.input_dtype))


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
    # [channels, *size], from 0 to 1; and the same as the model takes it.
    pixels: Array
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
    """One call, which gives an image for each target. It advances by the steps of all of them."""

    def request(batch: pb.Batch, _: Sequence[int]) -> pb.VisualizeRequest:
        return pb.VisualizeRequest(
            batch=batch,
            targets=[_target(target) for target in targets],
            channel_axis=settings.channel_axis,
            low=settings.low,
            high=settings.high,
            standardise=settings.standardise,
            steps=settings.steps,
            rate=settings.rate,
            variation=settings.variation,
            l2=settings.l2,
            shift=settings.shift,
            plain=settings.plain,
            seed=settings.seed,
        )

    def steps_done(responses: list[pb.VisualizeResponse]) -> int:
        return max(response.steps_done for response in responses)

    watch = progress_watcher(steps_done, advance)
    responses = call_on_rows(model, _blank(model), [0], request, pb.VisualizeResponse, watch)
    drawings = [response.drawing for response in responses if response.HasField("drawing")]
    return [
        OptimisedImage(decode(drawing.pixels), decode(drawing.ready), drawing.before, drawing.after)
        for drawing in sorted(drawings, key=lambda drawing: drawing.target)
    ]


def _target(target: Target) -> pb.Target:
    if isinstance(target, int | np.integer):
        return pb.Target(class_index=int(target))
    return pb.Target(channels=channel_set(target))
