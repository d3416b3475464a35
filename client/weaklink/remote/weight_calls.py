"""The calls that return a model's weights. Each carries a proof that this client has its files."""

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from weaklink.arrays import Array
from weaklink.remote.batches import UploadedModel, call_without_images
from weaklink_proto.tensors import decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb


def export_gains(model: UploadedModel, gains: Mapping[str, Array]) -> bytes:
    """Fetch the model as one ONNX file, with each channel scaled by its gain about its fill."""
    by_layer = [pb.LayerGains(layer=tensor, gains=encode(gains[tensor])) for tensor in gains]
    request = pb.ExportGainsRequest(proof=model.files.proof, gains=by_layer)
    return joined_chunks(call_without_images(model, request, pb.ExportGainsResponse))


def export_map(model: UploadedModel) -> tuple[bytes, list[int]]:
    """Fetch the model as one ONNX file, with the one chosen layer's Grad-CAM as a further output.

    The second result is the shape that the file's input now has. A batch size of 0 is free.
    """
    request = pb.ExportMapRequest(proof=model.files.proof)
    responses = call_without_images(model, request, pb.ExportMapResponse)
    return joined_chunks(responses), list(responses[0].input_shape)


def get_filters(model: UploadedModel) -> dict[str, Array]:
    """Fetch the filters [channels, weights] of each chosen layer that has a single set of them."""
    request = pb.GetFiltersRequest(proof=model.files.proof)
    parts = defaultdict(list)
    for response in call_without_images(model, request, pb.GetFiltersResponse):
        parts[response.layer].append(decode(response.rows))
    return {tensor: np.concatenate(rows) for tensor, rows in parts.items()}


def joined_chunks(
    responses: Iterable[pb.ExportGainsResponse | pb.ExportMapResponse | pb.ExportCuresResponse],
) -> bytes:
    # bytes.join would first copy every chunk, and so hold the model a third time.
    content = io.BytesIO()
    content.writelines(response.chunk for response in responses)
    return content.getvalue()
