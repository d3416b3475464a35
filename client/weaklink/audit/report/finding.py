"""One thing that an audit found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from weaklink.audit.report.addresses import Link
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.outline import shell_argument


@dataclass(frozen=True)
class Paths:
    """The names that a suggested command gives to the audit's files. A page shows the defaults."""

    model: str = "MODEL"
    data: str = "DATA"
    audit: str = "AUDIT"

    @classmethod
    def for_shell(cls, model: Path, data: Path, audit: Path) -> "Paths":
        """Quotes the paths, so that a shell takes each for one argument and none for an option."""
        return cls(*map(shell_argument, (model, data, audit)))


STAND_INS = Paths()


@dataclass(frozen=True)
class Finding:
    kind: Literal["shortcut", "failing", "at-mean", "tolerance", "pair"]
    headline: str
    evidence: list[str]
    next_step: str
    # These lead to the dictionary's views.
    links: list[Link] = field(default_factory=list)
    # It rests on too few images to act on.
    is_tentative: bool = False
    shortcut: Shortcut | None = None
    # The next step may lead up to this command.
    command: str = ""
