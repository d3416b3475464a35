"""One thing that an audit found."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from weaklink.audit.report.addresses import Link
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.outline import shell_argument

Kind = Literal[
    "shortcut", "failing", "slices", "misses", "confusions", "at-mean", "tolerance", "pair"
]


@dataclass(frozen=True)
class Paths:
    """The names that a suggested command gives to the audit's files. A page shows the defaults."""

    model: str = "MODEL"
    data: str = "DATA"
    audit: str = "AUDIT"
    # These options gave the audit its labels.
    label_options: str = ""

    @classmethod
    def for_shell(
        cls, model: Path, data: Path, audit: Path, label_options: Sequence[str] = ()
    ) -> "Paths":
        """Quotes the paths, so that a shell takes each for one argument and none for an option."""
        quoted = (shell_argument(model), shell_argument(data), shell_argument(audit))
        return cls(*quoted, shlex.join(label_options))

    @property
    def labelled_data(self) -> str:
        return f"{self.data} {self.label_options}".rstrip()


STAND_INS = Paths()


@dataclass(frozen=True)
class Suggestion:
    """A command, and the sentence that leads up to it."""

    purpose: str
    command: str


@dataclass(frozen=True)
class Finding:
    kind: Kind
    headline: str
    evidence: list[str]
    # The page gives this before the evidence, so it must make sense after the headline alone.
    next_step: str
    # These lead to the dictionary's views.
    links: list[Link] = field(default_factory=list)
    # Only the page has room for this further evidence.
    details: list[str] = field(default_factory=list)
    # It rests on too few images to act on.
    is_tentative: bool = False
    shortcut: Shortcut | None = None
    # The next step may end in a command, and be followed by a less urgent step.
    suggestion: Suggestion | None = None
    later_step: str = ""
