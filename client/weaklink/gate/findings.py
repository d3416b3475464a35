"""What a check finds: a finding for each rule, and the verdict on them all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from weaklink.outline import Block, Heading, Table, as_html
from weaklink.wording import counted

Status = Literal["passed", "undecided", "failed"]
# What a run does to the images that a rule looks at, and how to have it take more of them.
Step = Literal["predicted", "swept", "tested"]
TO_TAKE_MORE: dict[Step, str] = {
    "predicted": "leave out --time-budget",
    "swept": "raise --sample or --time-budget",
    "tested": "raise --sample",
}
WORST_FIRST: tuple[Status, ...] = ("failed", "undecided", "passed")
RESULTS = {"passed": "pass", "undecided": "UNDECIDED", "failed": "FAIL"}
# A check that an error stopped has this one rule.
CAN_RUN = "the check can run"


@dataclass(frozen=True)
class Shortfall:
    """The images that would settle an undecided rule."""

    images: int
    # The data has these images, and the audit left them out.
    in_the_data: bool
    # Words that say which images are needed, such as "of shirt".
    which: str = ""
    # Words that name the audit which left them out, if there are two.
    where: str = ""

    def advice(self, step: Step) -> str:
        images = f"{counted(self.images, 'more image')} {self.which}".strip()
        if not self.in_the_data:
            return f"About {images} in the data would settle it."
        how = TO_TAKE_MORE[step]
        how += f" in {self.where}" * bool(self.where)
        return f"About {images} would settle it, if {step}: {how}."


# A shortfall leaves a rule undecided. A plain "undecided" means that more images would not help.
Outcome = Status | Shortfall


@dataclass(frozen=True)
class Finding:
    """The result of one rule."""

    rule: str
    passed: bool
    detail: str
    # The rule did not pass, and yet the evidence does not show that it fails.
    undecided: bool = False
    # About this many more images would settle an undecided rule.
    more_images: int | None = None
    # The rule in plain words.
    title: str = ""
    # The statistical test behind the result, in words.
    statistics: str = ""

    @property
    def status(self) -> Status:
        return "passed" if self.passed else "undecided" if self.undecided else "failed"

    def revised(self, outcome: Outcome, detail: str, step: Step = "swept") -> "Finding":
        """Makes another finding on the same rule."""
        return Check(self.rule, self.title, step).finding(outcome, detail)


@dataclass(frozen=True)
class Check:
    """A rule that is yet to be judged, with its name and its title in plain words."""

    rule: str
    title: str
    step: Step = "predicted"

    def finding(self, outcome: Outcome, detail: str, statistics: str = "") -> Finding:
        more_images = None
        if isinstance(outcome, Shortfall):
            more_images = outcome.images
            detail = f"{detail} {outcome.advice(self.step)}"
        passed = outcome == "passed"
        undecided = outcome not in ("passed", "failed")
        return Finding(self.rule, passed, detail, undecided, more_images, self.title, statistics)

    def lowest(self, results: Iterable[tuple[float, Outcome, str]]) -> Finding:
        """Takes (figure, outcome, detail) for several figures. The worst outcome at the lowest decides."""
        ranked = sorted(results, key=lambda result: result[0])
        return worst(self.finding(outcome, detail) for _, outcome, detail in ranked)


def worst(findings: Iterable[Finding]) -> Finding:
    """Picks the worst finding, and the first of several that are equally bad."""
    return min(findings, key=lambda finding: WORST_FIRST.index(finding.status))


@dataclass(frozen=True)
class Verdict:
    """The findings of a check. It is true if they all passed."""

    findings: list[Finding]
    # The commands that would settle a rule, with their sentences. They name the user's folders, so
    # no review has them.
    next_steps: Sequence[Block] = ()

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    @property
    def status(self) -> Status:
        return worst(self.findings).status

    def __bool__(self) -> bool:
        return self.passed

    def count(self, status: Status) -> int:
        return sum(finding.status == status for finding in self.findings)

    @property
    def outline(self) -> list[Block]:
        rows = [[RESULTS[each.status], each.rule, each.detail] for each in self.findings]
        statuses = filter(self.count, WORST_FIRST[:2])
        parts = [f"{self.count(status)} of {len(rows)} {status}" for status in statuses]
        total = f"{', and '.join(parts)}." if parts else "All passed."
        return [Table(["Result", "Rule", "Detail"], rows), Heading(total), *self.next_steps]

    def _repr_html_(self) -> str:
        return as_html(self.outline)
