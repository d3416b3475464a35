"""One thing that an audit found."""

from dataclasses import dataclass, field
from typing import Literal

from weaklink.audit.report.addresses import Link
from weaklink.audit.shortcuts.schema import Shortcut


@dataclass(frozen=True)
class Finding:
    kind: Literal["shortcut", "failing", "at-mean", "tolerance", "pair"]
    headline: str
    evidence: list[str]
    next_step: str
    # Into the dictionary.
    links: list[Link] = field(default_factory=list)
    # It rests on too few images to act on.
    is_tentative: bool = False
    shortcut: Shortcut | None = None
