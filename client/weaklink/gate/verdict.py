"""Apply the rules to a record."""

from collections.abc import Iterator

from weaklink.audit.record import AuditFolder, AuditRecord
from weaklink.errors import InputError
from weaklink.gate import limits
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.clean_evidence import CleanEvidence
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Finding, Verdict
from weaklink.gate.folders import require_same_kind
from weaklink.gate.metrics import METRIC_RULES, least_metric
from weaklink.gate.regression import regressions
from weaklink.gate.rules import STRESS_RULES, Rules


def compared(
    audit: Evidence, rules: Rules, baseline: AuditRecord | None = None
) -> AuditPair | None:
    """Compares an audit with the given baseline, or else with the rules' own, if there is one."""
    if baseline is None and rules.against:
        require_same_kind(rules.against, AuditFolder.marker)
        baseline = AuditFolder(rules.against).read()
    return None if baseline is None else AuditPair(Evidence(baseline), audit)


def check(audit: Evidence, rules: Rules, comparison: AuditPair | None) -> Verdict:
    findings = [*clean_limits(audit, rules), *_sweep_limits(audit, rules)]
    if comparison:
        findings += regressions(comparison, rules)
    if not findings:
        raise InputError(
            "There is no rule to check. Give one, such as --min-accuracy 0.9, or --rules FILE."
        )
    return Verdict(findings)


def clean_limits(model: CleanEvidence, rules: Rules) -> Iterator[Finding]:
    """Applies the limits that need no sweep."""
    if stress_rules := rules.given(STRESS_RULES):
        raise InputError(
            f"The rule {stress_rules[0]} needs a stress test, and this {model.terms.record} is not "
            "one. Leave it out here. To apply it, run `weaklink stress`, and check that folder."
        )
    if rules.min_accuracy is not None:
        yield limits.min_accuracy(model, rules.min_accuracy)
    if rules.min_recall is not None:
        yield limits.min_recall(model, rules.min_recall)
    for rule, least in rules:
        if rule in METRIC_RULES and least is not None:
            yield least_metric(model, rule, least)
    for pair in rules.max_confusion:
        yield limits.max_confusion(model, pair)


def _sweep_limits(audit: Evidence, rules: Rules) -> Iterator[Finding]:
    if (most := rules.max_channel_drop) is not None:
        yield limits.without_footing(audit, limits.max_channel_drop(audit, most))
    if (fewest := rules.min_collapse_channels) is not None:
        yield limits.without_footing(audit, limits.min_collapse_channels(audit, fewest))
    for pair in rules.protect:
        yield limits.without_footing(audit, limits.protect(audit, pair))
