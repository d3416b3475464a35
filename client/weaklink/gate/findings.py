"""What a check finds."""

from dataclasses import dataclass
from typing import Literal

from weaklink.outline import Block, Heading, Table, as_html
from weaklink.wording import counted

Status = Literal["passed", "undecided", "failed"]
WORST_FIRST: tuple[Status, ...] = ("failed", "undecided", "passed")
RESULTS = {"passed": "pass", "undecided": "UNDECIDED", "failed": "FAIL"}
# The one rule of a check that an error stopped.
CAN_RUN = "the check can run"
# For a rule that needs what an earlier version did not record.
AUDIT_AGAIN = "An earlier version of weaklink made it, so audit that model again."


@dataclass(frozen=True)
class Finding:
    rule: str
    passed: bool
    detail: str
    # It did not pass, and yet the evidence does not show that it fails.
    undecided: bool = False
    # If undecided, about how many more images would settle it.
    more_images: int | None = None
    # The rule in plain words, and the test behind the result.
    title: str = ""
    statistics: str = ""

    @property
    def status(self) -> Status:
        return "passed" if self.passed else "undecided" if self.undecided else "failed"


@dataclass(frozen=True)
class Shortfall:
    """What an undecided rule lacks."""

    images: int
    # The data has these images, and the audit left them out.
    in_the_data: bool
    # Such as "of shirt".
    which: str = ""
    # The audit that left them out, if there are two.
    where: str = ""

    def advice(self, step: str) -> str:
        """`step` is what an audit does to the images: "swept", or "predicted"."""
        images = f"{counted(self.images, 'more image')} {self.which}".strip()
        if not self.in_the_data:
            return f"About {images} in the data would settle it."
        how = "raise --sample or --time-budget" if step == "swept" else "leave out --time-budget"
        how += f" in {self.where}" * bool(self.where)
        return f"About {images} would settle it, if {step}: {how}."


def undecided(
    rule: str, title: str, detail: str, lack: Shortfall, step: str, statistics: str = ""
) -> Finding:
    text = f"{detail} {lack.advice(step)}"
    return Finding(rule, False, text, True, lack.images, title, statistics)


def unknown(rule: str, detail: str, title: str = "") -> Finding:
    """Undecided, where more images would not help. The detail says what would."""
    return Finding(rule, False, detail, undecided=True, title=title)


def worst(findings: list[Finding]) -> Finding:
    """Of equally bad ones, the first."""
    return min(findings, key=lambda finding: WORST_FIRST.index(finding.status))


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    @property
    def status(self) -> Status:
        return worst(self.findings).status

    def __bool__(self) -> bool:
        return self.passed

    @property
    def outline(self) -> list[Block]:
        rows = [[RESULTS[x.status], x.rule, x.detail] for x in self.findings]
        statuses = [finding.status for finding in self.findings]
        parts = [
            f"{statuses.count(status)} of {len(statuses)} {status}"
            for status in WORST_FIRST[:2]
            if status in statuses
        ]
        return [
            Table(["Result", "Rule", "Detail"], rows),
            Heading(f"{', and '.join(parts)}." if parts else "All passed."),
        ]

    def _repr_html_(self) -> str:
        return as_html(self.outline)
