"""What `--against` compares: the untouched models, their fragility and their contract."""

from collections.abc import Iterator
from dataclasses import replace

from weaklink.gate.bounds import ENOUGH_IMAGES
from weaklink.gate.clean_rules import CleanRules
from weaklink.gate.comparison import Comparison
from weaklink.gate.contract.finding import contract_finding
from weaklink.gate.findings import AUDIT_AGAIN, Finding, Shortfall, undecided, unknown, worst
from weaklink.gate.limits import without_footing
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard

# Within one class, the tolerance for fragility is this many times as large.
PAIR_FACTOR = 3
# A share that is small may at most double, down to this part of the tolerance for fragility.
SMALLEST_PART = 0.4
# The rate of false alarms is shared equally between these findings. The contract's is no test.
FINDINGS = {"classify": 6, "multi-label": 9, "detect": 10, "segment": 10}


def regressions(comparison: Comparison, rules: Rules) -> Iterator[Finding]:
    alpha = rules.false_alarm_rate / FINDINGS[comparison.new.summary.task]
    ways = comparison.new.ways
    by_rule: dict[str, list[Finding]] = {}
    for way in reversed(ways):
        for finding in CleanRules(comparison, way, rules, alpha / len(ways)).findings():
            by_rule.setdefault(finding.rule, []).append(finding)
    for findings in by_rule.values():
        finding = worst(findings)
        # One model can give other answers on another device, and that is a true loss.
        if finding.undecided:
            finding = _unless_same_audit(comparison, finding)
        finding = _with_other_images(comparison, _with_every_image(comparison, finding))
        yield _with_thresholds(comparison, finding)
    for finding in _fragility(comparison, rules, alpha):
        finding = _unless_same_audit(comparison, _with_flip_rules(comparison, finding))
        finding = without_footing(comparison.new, _with_other_images(comparison, finding))
        yield without_footing(comparison.old, finding) if finding.passed else finding
    yield contract_finding(comparison, rules.allow_change)


def _unless_same_audit(comparison: Comparison, finding: Finding) -> Finding:
    """On the same images, a model is no worse than itself, whichever of them were swept."""
    if finding.passed or not comparison.is_same_audit:
        return finding
    detail = "Both audits are of the same model, on the same images."
    return Finding(finding.rule, True, detail, title=finding.title)


def _with_flip_rules(comparison: Comparison, finding: Finding) -> Finding:
    """A segmenter's earlier rule gave small regions fewer flips, and so flatters the audit that had it."""
    old = comparison.old
    new = comparison.new
    if old.summary.identity.flip_rule == new.summary.identity.flip_rule:
        return finding
    is_baseline_earlier = not old.summary.identity.flip_rule
    later = new if is_baseline_earlier else old
    is_in_doubt = not finding.passed if is_baseline_earlier else finding.status != "failed"
    if not (is_in_doubt and later.has_small_regions):
        return finding
    which = "The baseline" if is_baseline_earlier else "This audit"
    detail = f"{which} counted fewer flips of small regions, so the two sweeps cannot settle it."
    return unknown(finding.rule, f"{detail} {AUDIT_AGAIN}", finding.title)


def _with_thresholds(comparison: Comparison, finding: Finding) -> Finding:
    """Each model is taken at its own threshold, which a reviewer must know if it has moved."""
    old, new = (f"{x.summary.threshold:.4g}" for x in (comparison.old, comparison.new))
    if old == new:
        return finding
    moved = f"That is at a threshold of {new}, and the baseline's was {old}."
    return replace(finding, detail=f"{finding.detail} {moved}")


def _with_other_images(comparison: Comparison, finding: Finding) -> Finding:
    is_other_data = not comparison.images.is_paired and all(
        audit.images.is_complete for audit in (comparison.old, comparison.new)
    )
    if not (finding.more_images and is_other_data):
        return finding
    advice = "Far fewer are needed if both models are audited on the same images."
    return replace(finding, detail=f"{finding.detail} {advice}")


def _with_every_image(comparison: Comparison, finding: Finding) -> Finding:
    """The images that a time budget left out could show a small loss clearly."""
    predicted = comparison.new.images
    if finding.status == "failed" or predicted.is_complete:
        return finding
    lack = Shortfall(int(predicted.sizes.sum()) - len(predicted), in_the_data=True)
    detail = f"Only {len(predicted):,} of {predicted.sizes.sum():,} images were predicted."
    return undecided(finding.rule, finding.title, detail, lack, "predicted")


def _sampled(comparison: Comparison) -> str:
    """The audit that left images unswept, unless it is only the new one."""
    if not comparison.old.summary.counts.unswept:
        return ""
    return "both audits" if comparison.new.summary.counts.unswept else "the baseline's audit"


def _fragility(comparison: Comparison, rules: Rules, alpha: float) -> Iterator[Finding]:
    changes = comparison.sweep
    pairing = comparison.swept
    unused = max(x.summary.counts.unswept for x in (comparison.old, comparison.new))
    used = min(x.summary.counts.swept for x in (comparison.old, comparison.new))
    same_data = pairing.is_paired and (comparison.has_same_data or comparison.is_same_audit)
    is_whole = same_data and not unused
    z = Z_SAMPLE
    if is_whole:
        z = 0 if pairing.shared >= ENOUGH_IMAGES else Z_WHOLE
    tolerance = max(rules.fragility_tolerance, rules.tolerance)
    standard = Standard(
        tolerance,
        tolerance or ERROR_MARGIN,
        alpha,
        z,
        unused,
        used,
        smaller_audit=_sampled(comparison),
    )
    pairs = list(changes.pairs.values())
    each = replace(
        standard,
        tolerance=PAIR_FACTOR * tolerance,
        margin=PAIR_FACTOR * standard.margin,
        alpha=alpha / max(len(pairs), 1),
        z=0 if is_whole else z,
    )
    if not is_whole:
        pairs += changes.unseen_pairs.values()

    def at_most_doubled(change: Change) -> Standard:
        allowed = min(tolerance, max(change.before, SMALLEST_PART * tolerance, rules.tolerance))
        return replace(standard, tolerance=allowed, margin=allowed or standard.margin)

    summary = comparison.new.summary
    targets = f"{summary.words.target.capitalize()}s"
    harmed = "turned wrong" if summary.labelled else "changed"
    families = [
        Family(
            f"against: {change.name}",
            title,
            [change],
            at_most_doubled(change),
            "swept",
            counted_as=("of" if summary.task == "classify" else "on", "image"),
        )
        for change, title in (
            (changes.worst_channel, f"{targets} {harmed} by losing the worst channel"),
            (changes.any_channel, f"Images {harmed} by losing any one channel"),
        )
    ]
    families.append(
        Family(
            "against: class pairs",
            "Images that one lost channel tips from class to class",
            pairs,
            each,
            "swept",
            True,
        )
    )
    return (family.finding() for family in families)
