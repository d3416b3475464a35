"""The calls that patch one run into another. Each decodes, calls an analysis, and encodes."""

from collections.abc import Iterator

from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses.patching import PatchEstimator, patch
from weaklink_service.errors import InputError
from weaklink_service.workers import encoding
from weaklink_service.workers.batch import Batch
from weaklink_service.workers.model_cache import ModelCache


def run_patch(model_cache: ModelCache, request: pb.PatchRequest) -> Iterator[pb.PatchResponse]:
    sets = [channels for own in request.patchings for channels in (own.patched, own.off)]
    batch = Batch(model_cache, request.batch, sets)
    donors = batch.donors(request.donors)
    patched = batch.sets[0::2]
    off = batch.sets[1::2]
    for image in patch(
        batch.network, batch.layers, batch.images, donors, patched, off, batch.fills
    ):
        response = pb.PatchResponse(divergences=image.divergences)
        if request.with_decisions:
            response.donor.CopyFrom(encoding.decisions(image.donor))
            response.patched.extend(map(encoding.decisions, image.patched))
        yield response


def estimate_patches(
    model_cache: ModelCache, request: pb.EstimatePatchesRequest
) -> Iterator[pb.EstimatePatchesResponse]:
    batch = Batch(model_cache, request.batch)
    if not batch.layers:
        raise InputError("Name at least one layer.")
    donors = batch.donors(request.donors)
    estimator = model_cache.kept(PatchEstimator, batch.network, batch.layers)
    for by_layer in estimator.run(batch.images, donors, request.with_gradients):
        yield pb.EstimatePatchesResponse(
            estimates={layer.tensor: encode(values) for layer, values in by_layer.items()}
        )
