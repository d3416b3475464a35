"""An audit or concepts, in the folder that `visualize` adds its pictures to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from weaklink.audit.record import AuditFolder, AuditRecord
from weaklink.audit.report.view import write_audit_report
from weaklink.concepts.record import ConceptRecord, ConceptsFolder
from weaklink.concepts.schema import Concept
from weaklink.concepts.view import write_concepts_report
from weaklink.data.schema import Preprocessing
from weaklink.layers import Channel
from weaklink.records.commit import Commit
from weaklink.schema import Interval


@dataclass(frozen=True)
class EarlierRun:
    model: str
    # The output that was taken for a classifier's scores. Empty for any other model.
    scores: str
    preprocessing: Preprocessing | None
    input_shape: tuple[int, ...]
    input_range: Interval
    classes: list[str]
    write_report: Callable[[Commit], None]
    # What is drawn unless other targets are given.
    channels: Sequence[Channel] = ()
    concepts: Sequence[Concept] = ()


def read_earlier_run(path: Path) -> EarlierRun | None:
    if ConceptsFolder(path).holds_run:
        return _of_concepts(ConceptsFolder(path).read())
    if AuditFolder(path).holds_run:
        return _of_audit(AuditFolder(path).read())
    return None


def _of_concepts(record: ConceptRecord) -> EarlierRun:
    summary = record.summary
    return EarlierRun(
        model=summary.settings.model,
        scores="" if summary.segmentation else summary.settings.output,
        preprocessing=summary.settings.preprocessing,
        input_shape=summary.settings.input_shape,
        input_range=summary.input_range,
        classes=summary.classes,
        write_report=functools.partial(write_concepts_report, record),
        concepts=summary.concepts,
    )


def _of_audit(record: AuditRecord) -> EarlierRun:
    summary = record.summary
    return EarlierRun(
        model=summary.identity.model,
        scores=summary.identity.output if summary.task == "classify" else "",
        preprocessing=summary.identity.preprocessing,
        input_shape=summary.settings.input_shape,
        input_range=summary.settings.input_range,
        classes=summary.classes,
        write_report=functools.partial(write_audit_report, record),
        channels=summary.weakest.channels,
    )
