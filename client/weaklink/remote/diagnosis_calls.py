"""The calls that find where a candidate's loss comes from, and that cure it.

The .proto describes each field of the types here, under the same names.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.remote.batches import (
    UploadedModel,
    call_on_rows,
    call_without_images,
    progress_watcher,
)
from weaklink.remote.weight_calls import joined_chunks
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True, eq=False)
class Cure:
    kind: str
    values: Sequence[float]
    share_left: float
    added_bytes: int
    # The service alone reads this.
    message: pb.Cure


@dataclass(frozen=True)
class Evidence:
    kind: str
    stored_range: Sequence[float]
    seen_range: Sequence[float]
    channels: Sequence[int]
    typical_peak: float
    clipped_share: float
    has_boxes: bool
    levels: int
    has_one_scale: bool
    weight_error: float
    in_reference: str
    in_candidate: str
    bias_ratio: float


@dataclass(frozen=True, eq=False)
class Suspect:
    tensor: str
    harm: float
    evidence: Evidence
    nodes: Sequence[str]
    has_weights: bool
    cures: Sequence[Cure]

    @property
    def undoing(self) -> Cure | None:
        """Give the cure that makes this part exactly the reference's, if the files allow one."""
        return next((cure for cure in self.cures if cure.kind in ("remove", "reference")), None)


@dataclass(frozen=True)
class Findings:
    suspects: list[Suspect]
    # Each tensor has its error from the image on, and its local error.
    errors: dict[str, tuple[float, float]]
    layers: int


def diagnose(
    model: UploadedModel,
    inputs: Inputs,
    seconds: float,
    advance: Callable[[float], None],
) -> Findings | str:
    """Find the candidate's suspects in one call. Or say why the files cannot be matched.

    `advance` is given shares of the work.
    """
    limit = max(seconds, 1e-3) if math.isfinite(seconds) else 0
    request = pb.DiagnoseRequest(seconds=limit)

    def progress(responses: list[pb.DiagnoseResponse]) -> float:
        return responses[-1].progress if responses else 0

    watch = progress_watcher(progress, advance)
    rows = range(inputs.count)
    responses = call_on_rows(model, inputs, rows, request, pb.DiagnoseResponse, watch)
    if responses[-1].obstacle:
        return responses[-1].obstacle
    findings = responses[-1].findings
    errors = {entry.tensor: (entry.error, entry.local_error) for entry in findings.errors}
    return Findings(list(map(_suspect, findings.suspects)), errors, findings.layers)


def measure_cures(model: UploadedModel, inputs: Inputs, sets: Sequence[Sequence[Cure]]) -> Array:
    """Give the candidate's divergence with each set of cures, in one call: [sets, images].

    There are no columns if the two files' outputs cannot be compared value by value.
    """
    messages = [pb.CureSet(cures=[cure.message for cure in cures]) for cures in sets]
    request = pb.MeasureCuresRequest(sets=messages)
    responses = call_on_rows(model, inputs, range(inputs.count), request, pb.MeasureCuresResponse)
    return np.array([response.divergences for response in responses])


def export_cures(model: UploadedModel, cures: Sequence[Cure]) -> bytes:
    """Fetch the candidate with these cures, as one ONNX file."""
    request = pb.ExportCuresRequest(cures=[cure.message for cure in cures])
    return joined_chunks(call_without_images(model, request, pb.ExportCuresResponse))


def _suspect(message: pb.Suspect) -> Suspect:
    evidence = Evidence(*(getattr(message.evidence, field.name) for field in fields(Evidence)))
    cures = [
        Cure(tried.cure.kind, tried.cure.values, tried.share_left, tried.added_bytes, tried.cure)
        for tried in message.cures
    ]
    return Suspect(
        message.tensor, message.harm, evidence, message.nodes, message.has_weights, cures
    )
