"""The calls that need gradients. Each decodes, calls an analysis, and encodes."""

from collections.abc import Iterator, Sequence

import numpy as np

from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import targets
from weaklink_service.analyses.evidence import EvidenceFinder
from weaklink_service.analyses.gains import GainRunner
from weaklink_service.analyses.risks import RiskEstimator
from weaklink_service.errors import InputError
from weaklink_service.workers.batch import Batch, array
from weaklink_service.workers.model_cache import ModelCache


def _decoded(
    model_cache: ModelCache, batch: pb.Batch, wanted: Sequence[pb.Target]
) -> tuple[Batch, list[targets.Target]]:
    decoded = Batch(model_cache, batch, [target.channels for target in wanted])
    pairs = zip(wanted, decoded.sets, strict=True)
    return decoded, [
        x.class_index if x.HasField("class_index") else channels for x, channels in pairs
    ]


def get_gradients(
    model_cache: ModelCache, request: pb.GetGradientsRequest
) -> Iterator[pb.GetGradientsResponse]:
    batch, (target,) = _decoded(model_cache, request.batch, [request.target])
    for _, (grad,) in targets.gradients(batch.network, batch.images, target, ()):
        yield pb.GetGradientsResponse(gradient=encode(grad))


def get_class_maps(
    model_cache: ModelCache, request: pb.GetClassMapsRequest
) -> Iterator[pb.GetClassMapsResponse]:
    batch = Batch(model_cache, request.batch, request.groups)
    if not batch.sets:
        raise InputError("Give at least one group of channels.")
    for maps in targets.class_maps(batch.network, batch.images, request.class_index, batch.sets):
        yield pb.GetClassMapsResponse(maps=map(encode, maps))


def get_evidence(
    model_cache: ModelCache, request: pb.GetEvidenceRequest
) -> Iterator[pb.GetEvidenceResponse]:
    batch = Batch(model_cache, request.batch)
    if not batch.layers or len(request.decisions) != len(batch.images):
        raise InputError("Name at least one layer, and one decision for each image.")
    finder = model_cache.kept(EvidenceFinder, batch.network, batch.layers)
    for by_layer in finder.run(batch.images, request.decisions):
        yield pb.GetEvidenceResponse(
            local={x.tensor: encode(own.local) for x, own in by_layer.items()},
            grad_cam={x.tensor: encode(own.grad_cam) for x, own in by_layer.items()},
            by_channel={x.tensor: encode(own.by_channel) for x, own in by_layer.items()},
        )


def get_gain_gradients(
    model_cache: ModelCache, request: pb.GetGainGradientsRequest
) -> Iterator[pb.GetGainGradientsResponse]:
    batch = Batch(model_cache, request.batch)
    gains = batch.by_layer(request.gains, "channels")
    wanted = array(request.targets) if request.targets.shape else None
    shape = (len(batch.images), batch.network.classifier.classes)
    if not gains or (wanted is not None and wanted.shape != shape):
        raise InputError(f"Give gains for at least one layer, and targets of the shape {shape}.")
    runner = model_cache.kept(GainRunner, batch.network, tuple(gains))
    logs, gradients = runner.run(batch.images, gains, batch.fills, wanted)
    yield pb.GetGainGradientsResponse(
        log_probabilities=encode(logs),
        gradients={layer.tensor: encode(values) for layer, values in gradients.items()},
    )


def estimate_risks(
    model_cache: ModelCache, request: pb.EstimateRisksRequest
) -> Iterator[pb.EstimateRisksResponse]:
    batch = Batch(model_cache, request.batch)
    estimator = model_cache.kept(RiskEstimator, batch.network, batch.swept_layers())
    for risks in estimator.run(batch.images, batch.fills):
        yield pb.EstimateRisksResponse(
            margins=[margin.value for margin in risks.margins],
            weights=[margin.weight for margin in risks.margins],
            changes=encode(risks.changes),
            scales=encode(risks.scales),
            why_no_gradients=estimator.why_no_gradients,
        )


def run_visualize(
    model_cache: ModelCache, request: pb.VisualizeRequest
) -> Iterator[pb.VisualizeResponse]:
    # It loads SciPy, which no other call needs.
    from weaklink_service.analyses import parameterization, visualize

    batch, wanted = _decoded(model_cache, request.batch, request.targets)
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
    limits = parameterization.Range(
        np.array(request.low), np.array(request.high), request.standardise
    )
    settings = visualize.AscentSettings(
        range=limits,
        channel_axis=axis,
        steps=request.steps,
        rate=request.rate,
        variation=request.variation,
        l2=request.l2,
        shift=request.shift,
        plain=request.plain,
        seed=request.seed,
    )
    for event in visualize.visualize(batch.network, wanted, settings):
        if isinstance(event, int):
            yield pb.VisualizeResponse(steps_done=event)
        else:
            pictures = {"pixels": encode(event.pixels), "ready": encode(event.ready)}
            yield pb.VisualizeResponse(
                drawing=pb.Drawing(
                    target=event.index, before=event.before, after=event.after, **pictures
                )
            )
