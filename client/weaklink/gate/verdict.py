"""Apply the rules to a record."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink.confusion.dictionary import Dictionary, class_index
from weaklink.confusion.flips import swept_images
from weaklink.errors import InputError, listed
from weaklink.gate.regression import Comparison, compare
from weaklink.gate.rules import Protected, Rules
from weaklink.progress import counted
from weaklink.record.folder import Record
from weaklink.record.schema import Summary

# So that 0.07 is not above a limit of 0.07 by rounding.
SLACK = 1e-12


@dataclass(frozen=True)
class Finding:
    rule: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed


def check(record: Record, rules: Rules) -> Verdict:
    if not (findings := list(_findings(record, rules))):
        raise InputError(
            "There is no rule to check. Give one, such as --min-accuracy 0.9, or --rules FILE."
        )
    return Verdict(findings)


def _findings(record: Record, rules: Rules) -> Iterator[Finding]:
    summary, counts = record.summary, record.summary.counts
    if (least := rules.min_accuracy) is not None:
        kind = "swept (in-sample)" if summary.in_sample else "held-out"
        detail = f"Accuracy is {summary.accuracy:.4f} on {counts.scored:,} {kind} images; the least is {least:g}."
        yield Finding("min_accuracy", summary.accuracy >= least - SLACK, detail)
    if (most := rules.max_channel_drop) is not None:
        worst = max(summary.weakest.effects, key=lambda effect: effect.drop)
        detail = (
            f"The worst channel, {summary.channel_name(worst.channel)}, costs {summary.weakest.max_drop:.4f} "
            f"on {counts.swept:,} swept images; the most is {most:g}."
        )
        yield Finding("max_channel_drop", summary.weakest.max_drop <= most + SLACK, detail)
    if rules.min_collapse_channels is not None:
        yield _collapse(summary, rules.min_collapse_channels)
    for pair in rules.protect:
        yield _protected(record, pair)
    if rules.against is not None:
        yield from regressions(Record.read(rules.against), record, rules)


def _collapse(summary: Summary, least: int) -> Finding:
    weakest, rule = summary.weakest, "min_collapse_channels"
    if weakest.collapse is not None:
        accuracy = weakest.accuracy[weakest.collapse - 1]
        detail = f"{counted(weakest.collapse, 'channel')} take accuracy to {accuracy:.4f}; the least is {least}."
        return Finding(rule, weakest.collapse >= least, detail)
    tried = len(weakest.channels)
    detail = f"The {tried} most harmful channels found do not collapse the model"
    if tried + 1 >= least:
        return Finding(rule, True, f"{detail}; it should need at least {least}.")
    return Finding(
        rule, False, f"{detail}, but whether {least - 1} would is not known. Lower the rule."
    )


def _protected(record: Record, pair: Protected) -> Finding:
    names = record.summary.classes
    source, target = class_index(names, pair.source), class_index(names, pair.target)
    if source == target:
        raise InputError(f"A protected pair has {names[source]!r} at both ends. Give two classes.")
    rule = f"protect {names[source]} to {names[target]}"
    exposed = int(np.sum(swept_images(record)["prediction"].to_numpy() == source))
    if not exposed:
        return Finding(
            rule,
            False,
            f"No swept image is predicted as {names[source]}, so the share is undefined.",
        )
    turned = len(Dictionary(record).images(before=source, after=target))
    detail = (
        f"One channel turns {turned:,} of the {exposed:,} images predicted as {names[source]} "
        f"({turned / exposed:.4f}); the most is {pair.max_share:g}."
    )
    return Finding(rule, turned / exposed <= pair.max_share + SLACK, detail)


def regressions(old: Record, new: Record, rules: Rules) -> Iterator[Finding]:
    """Half of the false-alarm rate goes to the figures and half to the pairs, shared equally."""
    figures, risen, pairs = compare(old, new)

    def worse(change: Comparison, tests: int) -> bool:
        clear = change.p < rules.false_alarm_rate / 2 / tests
        return clear and change.new.share - change.old.share > rules.tolerance

    def described(change: Comparison) -> str:
        return f"{change.old.share:.1%} before, {change.new.share:.1%} now (p = {change.p:.2g})"

    for change in figures:
        shared = len(change.old.images & change.new.images)
        detail = (
            f"{described(change)}, on {len(change.new.images):,} images, {shared:,} of them paired."
        )
        yield Finding(f"against: {change.name}", not worse(change, len(figures)), detail)
    failed = [f"{change.name}, {described(change)}" for change in risen if worse(change, pairs)]
    detail = (
        f"More images turn wrong: {listed(failed, joiner='; ')}."
        if failed
        else f"None of {pairs:,} pairs is clearly worse."
    )
    yield Finding("against: class pairs", not failed, detail)
