"""The calls that need gradients. Each decodes, calls an analysis, and encodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import targets
from weaklink_service.errors import InputError
from weaklink_service.workers.batch import Batch
from weaklink_service.workers.holder import Holder


def _decoded(
    holder: Holder, batch: pb.Batch, wanted: Sequence[pb.Target]
) -> tuple[Batch, list[targets.Target]]:
    decoded = Batch(holder, batch, [target.channels for target in wanted])
    pairs = zip(wanted, decoded.sets, strict=True)
    return decoded, [
        x.class_index if x.HasField("class_index") else channels for x, channels in pairs
    ]


def get_gradients(
    holder: Holder, request: pb.GetGradientsRequest
) -> Iterator[pb.GetGradientsResponse]:
    batch, (target,) = _decoded(holder, request.batch, [request.target])
    for _, (grad,) in targets.gradients(batch.network, batch.images, target, ()):
        yield pb.GetGradientsResponse(gradient=encode(grad))


def get_class_maps(
    holder: Holder, request: pb.GetClassMapsRequest
) -> Iterator[pb.GetClassMapsResponse]:
    batch = Batch(holder, request.batch, request.groups)
    if not batch.sets:
        raise InputError("Give at least one group of channels.")
    for maps in targets.class_maps(batch.network, batch.images, request.class_index, batch.sets):
        yield pb.GetClassMapsResponse(maps=map(encode, maps))


def run_visualize(holder: Holder, request: pb.VisualizeRequest) -> Iterator[pb.VisualizeResponse]:
    # It loads SciPy, which no other call needs.
    from weaklink_service.analyses import canvas, visualize

    batch, wanted = _decoded(holder, request.batch, request.targets)
    shape = (1, *visualize.picture_shape(batch.network))
    axis = request.channel_axis
    if not (
        0 <= axis < len(shape)
        and len(shape) > 1 + bool(axis)
        and 0 <= request.shift <= 1
        and request.seed >= 0
    ):
        raise InputError("The channel axis, the shift or the seed is out of range.")
    if not len(request.low) == len(request.high) == (shape[axis] if axis else 1):
        raise InputError("Give a low and a high value for each channel.")
    limits = canvas.Range(np.array(request.low), np.array(request.high), request.standardise)
    recipe = visualize.Recipe(
        limits, axis, request.steps, request.rate, request.variation, request.l2, request.shift,
        request.plain, request.seed,
    )  # fmt: skip
    for event in visualize.visualize(batch.network, wanted, recipe):
        if isinstance(event, int):
            yield pb.VisualizeResponse(steps_done=event)
        else:
            pictures = {"pixels": encode(event.pixels), "ready": encode(event.ready)}
            yield pb.VisualizeResponse(
                drawing=pb.Drawing(
                    target=event.index, before=event.before, after=event.after, **pictures
                )
            )
