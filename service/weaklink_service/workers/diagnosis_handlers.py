"""The calls that find where a candidate's loss comes from, and that cure it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from weaklink_proto.exports import LARGEST_FILE
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.diagnosis import diagnose as diagnosis
from weaklink_service.diagnosis.cures import Cure, Place
from weaklink_service.diagnosis.pair import LoweredPair
from weaklink_service.diagnosis.patching import as_file
from weaklink_service.diagnosis.report import Findings
from weaklink_service.errors import InputError
from weaklink_service.graph.seal import sealed
from weaklink_service.workers.batch import Batch
from weaklink_service.workers.model_cache import ModelCache
from weaklink_service.workers.weight_handlers import chunks


def diagnose(model_cache: ModelCache, request: pb.DiagnoseRequest) -> Iterator[pb.DiagnoseResponse]:
    batch, pair = _pair(model_cache, request.batch)
    try:
        for event in diagnosis.diagnose(pair, batch.images, request.seconds):
            if isinstance(event, Findings):
                yield pb.DiagnoseResponse(progress=1, findings=_findings_message(event))
            else:
                yield pb.DiagnoseResponse(progress=event)
    except diagnosis.NoMatchError as error:
        yield pb.DiagnoseResponse(progress=1, obstacle=str(error))


def measure_cures(
    model_cache: ModelCache, request: pb.MeasureCuresRequest
) -> Iterator[pb.MeasureCuresResponse]:
    batch, pair = _pair(model_cache, request.batch)
    if not pair.has_same_layout:
        return (pb.MeasureCuresResponse() for _ in request.sets)
    cure_sets = [_cures(each.cures) for each in request.sets]
    measured = pair.divergences(cure_sets, batch.images)
    return (pb.MeasureCuresResponse(divergences=divergences) for divergences in measured)


def export_cures(
    model_cache: ModelCache, request: pb.ExportCuresRequest
) -> Iterator[pb.ExportCuresResponse]:
    _, pair = _pair(model_cache, request.batch)
    cured = pair.cured(_cures(request.cures))
    if sum(x.nbytes for x in cured.weights.values()) + cured.proto.ByteSize() > LARGEST_FILE:
        raise InputError("The mended model is too large for one ONNX file.")
    for chunk in chunks(sealed(as_file(cured))):
        yield pb.ExportCuresResponse(chunk=chunk)


def _pair(model_cache: ModelCache, message: pb.Batch) -> tuple[Batch, LoweredPair]:
    batch = Batch(model_cache, message)
    return batch, model_cache.lowered_pair(batch.candidate(), message.candidate.rounds_float16)


def _cures(messages: Iterable[pb.Cure]) -> list[Cure]:
    return [
        Cure(
            cure.kind,
            [Place(x.output, x.tensor, dict(x.reference_inputs)) for x in cure.places],
            list(cure.values),
        )
        for cure in messages
    ]


def _findings_message(findings: Findings) -> pb.Findings:
    """The fields of a suspect, and of all within it, have the names that the .proto gives them."""
    return pb.Findings(
        suspects=[pb.Suspect(**asdict(suspect)) for suspect in findings.suspects],
        errors=[
            pb.TensorError(tensor=tensor, error=error, local_error=local_error)
            for tensor, (error, local_error) in findings.errors.items()
        ],
        layers=findings.layers,
    )
