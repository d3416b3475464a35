"""The calls behind the concept methods. Each decodes, calls an analysis, and encodes."""

from collections.abc import Iterator, Mapping

from weaklink_proto.tensors import Array, encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import interventions, responses
from weaklink_service.errors import InputError
from weaklink_service.graph.layers import Layer
from weaklink_service.workers.batch import Batch, array
from weaklink_service.workers.model_cache import ModelCache

MOST_JOINT_BINS = 64
MOST_BINS = 1 << 14


def _encoded(arrays: Mapping[Layer, Array]) -> dict[str, pb.Tensor]:
    return {layer.tensor: encode(values) for layer, values in arrays.items()}


def summarize(
    model_cache: ModelCache, request: pb.SummarizeRequest
) -> Iterator[pb.SummarizeResponse]:
    batch = Batch(model_cache, request.batch)
    found = responses.summaries(batch.network, batch.layers, batch.images)
    yield pb.SummarizeResponse(summaries=_encoded(found))


def get_maps(model_cache: ModelCache, request: pb.GetMapsRequest) -> Iterator[pb.GetMapsResponse]:
    batch = Batch(model_cache, request.batch, request.groups)
    for maps in responses.maps(batch.network, batch.layers, batch.images, batch.sets):
        yield pb.GetMapsResponse(
            peaks=[float(x.max()) for x in maps],
            positions=[int(x.argmax()) for x in maps],
            maps=map(encode, maps) if request.whole else (),
        )


def sample(model_cache: ModelCache, request: pb.SampleRequest) -> Iterator[pb.SampleResponse]:
    batch = Batch(model_cache, request.batch)
    values = responses.sample(batch.network, batch.images, batch.points(request.points))
    yield pb.SampleResponse(values=_encoded(values))


def intervene(
    model_cache: ModelCache, request: pb.InterveneRequest
) -> Iterator[pb.InterveneResponse]:
    batch = Batch(model_cache, request.batch, request.sets)
    points = batch.points(request.points)
    edges = batch.by_layer(request.edges, "channels", "edges")
    if points.keys() != edges.keys() or any(x.shape[1] >= MOST_JOINT_BINS for x in edges.values()):
        raise InputError(
            f"Give points, and fewer than {MOST_JOINT_BINS} edges, for the same layers."
        )
    counts = interventions.joint_histograms(
        batch.network, batch.layers, batch.images, batch.sets, points, edges
    )
    yield pb.InterveneResponse(counts=_encoded(counts))


def dissect(model_cache: ModelCache, request: pb.DissectRequest) -> Iterator[pb.DissectResponse]:
    batch = Batch(model_cache, request.batch)
    masks = array(request.masks)
    ranges = batch.by_layer(request.ranges, 2, "channels")
    thresholds = batch.by_layer(request.thresholds, "variants", "labels", "channels")
    if (
        masks.ndim != 3
        or len(masks) != len(batch.images)
        or masks.dtype.kind == "f"
        or not masks.size
        or masks.min() < 0
    ):
        raise InputError("The masks must be integers from 0, [images, height, width].")
    if not 2 <= request.bins <= MOST_BINS or any(len(layer.size) != 2 for layer in ranges):
        raise InputError(f"Dissection takes 2-D layers, and from 2 to {MOST_BINS} bins.")
    if thresholds and (
        thresholds.keys() != ranges.keys()
        or any(x.shape[1] < masks.max() for x in thresholds.values())
    ):
        raise InputError("Give thresholds for every layer and every label.")
    counts = responses.dissect(batch.network, batch.images, masks, ranges, request.bins, thresholds)
    yield pb.DissectResponse(counts=_encoded(counts))


def score(model_cache: ModelCache, request: pb.ScoreRequest) -> Iterator[pb.ScoreResponse]:
    batch = Batch(model_cache, request.batch, request.sets)
    for classes, totals in interventions.scores(
        batch.network, batch.layers, batch.images, batch.sets
    ):
        yield pb.ScoreResponse(classes=classes.tolist(), totals=encode(totals))


def perturb(model_cache: ModelCache, request: pb.PerturbRequest) -> Iterator[pb.PerturbResponse]:
    batch = Batch(model_cache, request.batch)
    factors = batch.by_layer(request.factors, "passes", "channels")
    if len(passes := {len(x) for x in factors.values()}) != 1 or 0 in passes:
        raise InputError("Give factors for at least one layer, with the same passes for each.")
    for spread in interventions.perturb(batch.network, batch.images, factors, request.raw):
        yield pb.PerturbResponse(**{name: encode(values) for name, values in vars(spread).items()})
