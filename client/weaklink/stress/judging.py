"""Apply the gate to a stress test: its limits, and the comparison with an earlier test."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weaklink.errors import InputError
from weaklink.gate.findings import Verdict
from weaklink.gate.folders import require_same_kind
from weaklink.gate.rules import STRESS_RULES, Rules
from weaklink.outline import Block
from weaklink.records.places import unused_path
from weaklink.stress.choices import ALL
from weaklink.stress.judging_evidence import StressEvidence
from weaklink.stress.judging_limits import Limits
from weaklink.stress.judging_pair import Regressions, StressPair
from weaklink.stress.record import StressFolder, StressRecord
from weaklink.stress.rerun import command_again

SUITABLE_RULES = (*STRESS_RULES, "against", "tolerance", "fragility_tolerance", "false_alarm_rate")


@dataclass(frozen=True)
class Saved:
    """A stress test, with its folder if it has one."""

    record: StressRecord
    folder: Path | None


@dataclass(frozen=True)
class Judgement:
    """A verdict, with what its review is made from."""

    verdict: Verdict
    test: StressEvidence
    pair: StressPair | None
    # The keys of the conditions that did not pass some rule.
    doubted: set[str]


def judge(saved: Saved, rules: Rules, baseline: Saved | None = None) -> Judgement:
    """Checks a test. Its baseline is the one given, or else the rules' own, if there is one."""
    if unsuitable := rules.given(Rules.model_fields.keys() - SUITABLE_RULES):
        raise InputError(
            f"The rule {unsuitable[0]} is for an audit, and this is a stress test. Leave it out "
            "here. To apply it, run `weaklink audit`, and check that folder."
        )
    if baseline is None and rules.against:
        require_same_kind(rules.against, StressFolder.marker)
        baseline = Saved(StressFolder(rules.against).read(), rules.against)
    test = StressEvidence(saved.record)
    pair = StressPair(StressEvidence(baseline.record), test) if baseline else None

    parts: list[Limits | Regressions] = [Limits(test, rules)]
    if pair:
        parts.append(Regressions(pair, rules))
    if not (findings := [finding for part in parts for finding in part.findings]):
        raise InputError(
            "There is no rule to check. Give one, such as --max-condition-drop 0.1, or --rules FILE."
        )
    missing = [key for part in parts for key in part.missing]
    steps = list(_reruns([saved, baseline] if baseline else [saved], missing)) if missing else []
    doubted = {key for part in parts for key in part.doubted}
    return Judgement(Verdict(findings, steps), test, pair, doubted)


def _reruns(tests: list[Saved], missing: list[str]) -> Iterator[Block]:
    """Gives the commands after which every test has the same conditions, with the missing ones."""
    ran = [StressEvidence(test.record) for test in tests]
    own = {key for test in ran for key, x in test.conditions.items() if x.group == "own"}
    if own.intersection(missing):
        return
    # A default run stands for all the usual strengths, and one word is easier to read than forty.
    defaults = [test for test in ran if not test.summary.settings.conditions]
    usual = [key for test in defaults for key in (*test.conditions, *test.left_out)]
    unwanted = own.union(*(test.summary.skipped for test in ran))
    keys = dict.fromkeys([*(key for test in ran for key in test.conditions), *missing, *usual])
    wanted = [key for key in keys if key.partition("=")[0] not in unwanted]
    conditions = [ALL] * bool(usual) + [key for key in wanted if key not in usual]

    commands = [
        saved.folder
        and command_again(test.summary.arguments, saved.folder, _beside(saved.folder), conditions)
        for saved, test in zip(tests, ran, strict=True)
        if not test.conditions.keys() >= set(wanted)
    ]
    if commands and all(commands):
        folders = "folder" if len(commands) == 1 else "folders"
        yield f"To settle it, run the missing conditions too, and check the new {folders}:"
        yield from filter(None, commands)


def _beside(folder: Path) -> Path:
    named = folder.resolve() if folder.name in ("", "..") else folder
    return unused_path(named.parent, f"{named.name}-full")
