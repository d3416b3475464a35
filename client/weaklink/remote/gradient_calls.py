"""The calls that need gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import AnyChannel
from weaklink.remote.batches import (
    UploadedModel,
    call_in_batches,
    call_on_rows,
    channel_set,
    progress_watcher,
)
from weaklink.remote.inputs import Inputs, as_inputs
from weaklink_proto.tensors import decode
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

    # The one image only gives the shape.
    blank = as_inputs(np.zeros((1, *model.info.image_shape), model.info.input_dtype))
    watch = progress_watcher(steps_done, advance)
    responses = call_on_rows(model, blank, [0], request, pb.VisualizeResponse, watch)
    drawings = [response.drawing for response in responses if response.HasField("drawing")]
    return [
        OptimisedImage(decode(drawing.pixels), decode(drawing.ready), drawing.before, drawing.after)
        for drawing in sorted(drawings, key=lambda drawing: drawing.target)
    ]


def _target(target: Target) -> pb.Target:
    if isinstance(target, int | np.integer):
        return pb.Target(class_index=int(target))
    return pb.Target(channels=channel_set(target))
