"""The calls that need a model. Each decodes, calls an analysis, and encodes."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from weaklink_proto.tensors import Array, decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import predict, suppress, sweep
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.whole import Fills
from weaklink_service.errors import InputError
from weaklink_service.graph.layers import Layer
from weaklink_service.workers.holder import Holder


def array(tensor: pb.Tensor) -> Array:
    try:
        return decode(tensor)
    except ValueError as error:
        raise InputError(str(error)) from None


class Batch:
    """A decoded pb.Batch. Its layers include any that the sets name."""

    def __init__(self, holder: Holder, batch: pb.Batch, sets: Sequence[pb.ChannelSet] = ()) -> None:
        images = array(batch.images)
        if images.ndim < 2 or not images.size:
            raise InputError(f"The images have shape {list(images.shape)}. Send one per row.")
        self.network = holder.network(images.shape[1:], batch.model.output)
        dtype = self.network.source.dtype
        self.images = images.astype(dtype, copy=False)
        if dtype.kind != "f" and not np.array_equal(self.images, images):
            raise InputError(f"The model takes {dtype} values, and the images hold others.")
        names = {channel.layer for channels in sets for channel in channels.channels}
        named = {name: self.network.choose([name])[0] for name in names}
        self.sets = [[(named[x.layer], x.index) for x in channels.channels] for channels in sets]
        self.layers = self.network.choose([*batch.layers, *names])
        self.fills = Fills(dict(self._fill(name, x) for name, x in batch.fills.items()))
        self._holder, self._memory = holder, batch.memory_bytes

    def _fill(self, name: str, tensor: pb.Tensor) -> tuple[str, Array]:
        (layer,), values = self.network.choose([name]), array(tensor)
        if values.shape != (layer.channels,) or not np.isfinite(values).all():
            raise InputError(f"The fill for {name!r} must be {layer.channels} finite values.")
        return layer.tensor, values

    def plan(self) -> Plan:
        self.network.classifier  # noqa: B018 (it refuses anything else)
        layers = self.layers or self.network.defaults()
        return self._holder.plan(self.network, layers, self._memory, self.images)


def describe(holder: Holder, request: pb.DescribeRequest) -> Iterator[pb.DescribeResponse]:
    network = holder.network(tuple(request.image_shape) or None, request.model.output)
    source, head = network.source, network.head
    yield pb.DescribeResponse(
        declared_shape=source.declared_shape[1:],
        image_shape=network.image_shape,
        input_dtype=source.dtype.name,
        channel_axis=network.axes.get(source.input, 0),
        layers=map(_layer, network.layers),
        classes=head.classes if head else 0,
        refusal=network.refusal,
        probabilities=bool(head and head.probabilities),
        metadata=source.metadata,
        cost=network.cost,
        output=network.outputs[0],
    )


def _layer(layer: Layer) -> pb.Layer:
    return pb.Layer(
        tensor=layer.tensor,
        name=layer.name,
        axis=layer.axis,
        channels=layer.channels,
        shape=layer.spec.shape[1:],
        operator=layer.operator,
        is_default=layer.is_default,
        cost=layer.cost,
        dtype=layer.spec.dtype.name,
        zero=layer.zero,
    )


def run_predict(holder: Holder, request: pb.PredictRequest) -> Iterator[pb.PredictResponse]:
    batch = Batch(holder, request.batch, [request.off])
    rows = predict.predict(batch.network, batch.layers, batch.images, batch.sets[0], batch.fills)
    return (pb.PredictResponse(scores=encode(scores)) for scores in rows)


def get_activations(
    holder: Holder, request: pb.GetActivationsRequest
) -> Iterator[pb.GetActivationsResponse]:
    batch = Batch(holder, request.batch)
    if len(batch.layers) != 1:
        raise InputError(f"Name one layer, not {len(batch.layers)}.")
    rows = predict.activations(batch.network, batch.layers[0], batch.images)
    return (pb.GetActivationsResponse(values=encode(values)) for values in rows)


def get_means(holder: Holder, request: pb.GetMeansRequest) -> Iterator[pb.GetMeansResponse]:
    batch = Batch(holder, request.batch)
    means = predict.means(batch.network, batch.layers, batch.images)
    yield pb.GetMeansResponse(means={name: encode(values) for name, values in means.items()})


def run_sweep(holder: Holder, request: pb.SweepRequest) -> Iterator[pb.SweepResponse]:
    batch = Batch(holder, request.batch)
    plan, tally = batch.plan(), Counter[str]()
    for event in sweep.sweep(plan, batch.images, batch.fills, tally):
        if isinstance(event, sweep.Clean):
            clean = pb.Clean(first_image=event.first_image, scores=encode(event.scores))
            yield pb.SweepResponse(clean=clean)
        else:
            names = ("images", "channels", "after", "cosines", "value_ratios")
            columns = {name: getattr(event, name).tolist() for name in names}
            flips = pb.Flips(layer=event.layer.tensor, settled=event.settled, **columns)
            yield pb.SweepResponse(flips=flips)
    yield pb.SweepResponse(method=pb.Method(path=plan.path, notes=plan.notes, **tally))


def run_suppress(holder: Holder, request: pb.SuppressRequest) -> Iterator[pb.SuppressResponse]:
    batch = Batch(holder, request.batch, request.sets)
    predictions = suppress.suppress(batch.plan(), batch.images, batch.sets, batch.fills)
    yield pb.SuppressResponse(predictions=encode(predictions))


HANDLERS: dict[str, Callable[[Holder, Any], Iterator[Message]]] = {
    "Describe": describe,
    "Predict": run_predict,
    "GetActivations": get_activations,
    "GetMeans": get_means,
    "Sweep": run_sweep,
    "Suppress": run_suppress,
}
