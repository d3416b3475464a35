"""Ask what each suppression would do to each margin, without running any."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.errors import ServiceError
from weaklink.inputs import Inputs
from weaklink.remote.batches import UploadedModel, call_on_rows
from weaklink_proto.tensors import decode
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True)
class ImageRisks:
    """One image's estimates. The .proto describes each field, under EstimateRisksResponse."""

    margins: Array
    weights: Array
    changes: Array
    scales: Array
    why_no_gradients: str = ""


def estimate_risks(model: UploadedModel, inputs: Inputs, rows: Sequence[int]) -> list[ImageRisks]:
    """Estimate the risks of some rows in one call, for every channel of the chosen layers."""
    request = pb.EstimateRisksRequest()
    responses = call_on_rows(model, inputs, rows, request, pb.EstimateRisksResponse)
    if len(responses) != len(rows):
        raise ServiceError("The server ended a call early. Run the same command again.")
    return [
        ImageRisks(
            margins=np.array(response.margins),
            weights=np.array(response.weights),
            changes=decode(response.changes),
            scales=decode(response.scales),
            why_no_gradients=response.why_no_gradients,
        )
        for response in responses
    ]
