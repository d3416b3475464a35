"""An audit or concepts, in the folder that `visualize` adds its pictures to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from weaklink.audit.record import AuditFolder
from weaklink.audit.report.view import write_audit_report
from weaklink.concepts.record import ConceptsFolder
from weaklink.concepts.schema import Concept
from weaklink.concepts.view import write_concepts_report
from weaklink.layers import Channel
from weaklink.records.commit import Commit
from weaklink.schema import Interval
from weaklink.subject.spec import ModelSpec


@dataclass(frozen=True)
class HostRun:
    spec: ModelSpec
    # The lowest and highest value that its inputs had.
    input_range: Interval
    write_report: Callable[[Commit], None]
    # What is drawn unless other targets are given.
    channels: Sequence[Channel] = ()
    concepts: Sequence[Concept] = ()


def host_run(path: Path) -> HostRun | None:
    if ConceptsFolder(path).holds_run:
        concepts = ConceptsFolder(path).read()
        found = concepts.summary
        write = functools.partial(write_concepts_report, concepts)
        return HostRun(found.spec, found.input_range, write, concepts=found.concepts)
    if AuditFolder(path).holds_run:
        audit = AuditFolder(path).read()
        summary = audit.summary
        write = functools.partial(write_audit_report, audit)
        return HostRun(summary.spec, summary.settings.input_range, write, summary.weakest.channels)
    return None
