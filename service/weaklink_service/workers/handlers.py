"""The calls that need a model. Each decodes, calls an analysis, and encodes."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import Message

from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import estimate, predict, suppress, sweep
from weaklink_service.errors import InputError
from weaklink_service.workers import concept_handlers, gradient_handlers
from weaklink_service.workers.batch import Batch
from weaklink_service.workers.describe import describe
from weaklink_service.workers.model_cache import ModelCache


def run_predict(
    model_cache: ModelCache, request: pb.PredictRequest
) -> Iterator[pb.PredictResponse]:
    batch = Batch(model_cache, request.batch, [request.off])
    if not request.as_shipped:
        rows = predict.predict(
            batch.network, batch.layers, batch.images, batch.sets[0], batch.fills
        )
    elif batch.sets[0]:
        raise InputError("A model runs as it ships only with no channel off.")
    else:
        rows = predict.predict_as_shipped(batch.network, batch.images)
    return (pb.PredictResponse(scores=encode(scores)) for scores in rows)


def get_activations(
    model_cache: ModelCache, request: pb.GetActivationsRequest
) -> Iterator[pb.GetActivationsResponse]:
    batch = Batch(model_cache, request.batch)
    if len(batch.layers) != 1:
        raise InputError(f"Name one layer, not {len(batch.layers)}.")
    rows = predict.activations(batch.network, batch.layers[0], batch.images)
    return (pb.GetActivationsResponse(values=encode(values)) for values in rows)


def compare_statistics(
    model_cache: ModelCache, request: pb.CompareStatisticsRequest
) -> Iterator[pb.CompareStatisticsResponse]:
    batch = Batch(model_cache, request.batch)
    distance = predict.distance_from_training(batch.network, batch.images)
    yield pb.CompareStatisticsResponse(distance=distance)


def run_sweep(model_cache: ModelCache, request: pb.SweepRequest) -> Iterator[pb.SweepResponse]:
    batch = Batch(model_cache, request.batch, [request.only])
    plan = batch.plan()
    tally = Counter[str]()
    for event in sweep.sweep(plan, batch.images, batch.fills, tally, batch.sets[0]):
        if isinstance(event, sweep.Clean):
            clean = pb.Clean(first_image=event.first_image, scores=encode(event.scores))
            yield pb.SweepResponse(clean=clean)
        else:
            names = ("images", "channels", "after", "cosines", "value_ratios")
            columns = {name: getattr(event, name).tolist() for name in names}
            flips = pb.Flips(
                layer=event.layer.tensor,
                settled=event.settled,
                shifts=encode(event.shifts),
                **columns,
            )
            yield pb.SweepResponse(flips=flips)
    yield pb.SweepResponse(method=pb.Method(path=plan.path, notes=plan.notes, **tally))


def estimate_sweep(
    model_cache: ModelCache, request: pb.EstimateSweepRequest
) -> Iterator[pb.EstimateSweepResponse]:
    batch = Batch(model_cache, request.batch)
    seconds = estimate.estimate(batch.plan(), batch.images)
    yield pb.EstimateSweepResponse(sweep_seconds=seconds.sweep, pass_seconds=seconds.plain_pass)


def run_suppress(
    model_cache: ModelCache, request: pb.SuppressRequest
) -> Iterator[pb.SuppressResponse]:
    batch = Batch(model_cache, request.batch, request.sets)
    predictions = suppress.suppress(batch.plan(), batch.images, batch.sets, batch.fills)
    yield pb.SuppressResponse(predictions=encode(predictions))


HANDLERS: dict[str, Callable[[ModelCache, Any], Iterator[Message]]] = {
    "Describe": describe,
    "Predict": run_predict,
    "GetActivations": get_activations,
    "Summarize": concept_handlers.summarize,
    "CompareStatistics": compare_statistics,
    "Sweep": run_sweep,
    "EstimateSweep": estimate_sweep,
    "Suppress": run_suppress,
    "GetMaps": concept_handlers.get_maps,
    "Sample": concept_handlers.sample,
    "Intervene": concept_handlers.intervene,
    "Dissect": concept_handlers.dissect,
    "Score": concept_handlers.score,
    "Perturb": concept_handlers.perturb,
    "GetGradients": gradient_handlers.get_gradients,
    "GetClassMaps": gradient_handlers.get_class_maps,
    "Visualize": gradient_handlers.run_visualize,
}
