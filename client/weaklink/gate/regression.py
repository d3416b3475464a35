"""What `--against` compares: the untouched models, their fragility and their contract."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from weaklink.gate.audit_pair import AuditPair, SweepChanges
from weaklink.gate.bounds import ENOUGH_IMAGES
from weaklink.gate.clean_rules import Allowance, clean_findings, with_every_image
from weaklink.gate.contract.finding import contract_finding
from weaklink.gate.findings import Check, Finding
from weaklink.gate.limits import without_footing
from weaklink.gate.missed_flips import allowing_for
from weaklink.gate.rules import Rules
from weaklink.gate.shortcuts import why_recall_fell
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard
from weaklink.records.upgrade import AUDIT_AGAIN

# The tolerance for fragility is this many times as large within one class.
PAIR_FACTOR = 3
# A share that is small may at most double, down to this part of the tolerance for fragility.
SMALLEST_PART = 0.4


def regressions(comparison: AuditPair, rules: Rules) -> Iterator[Finding]:
    alpha = rules.false_alarm_rate / comparison.new.task.changes.test_count
    allowance = Allowance(rules.tolerance, rules.tolerance, rules.false_alarm_rate)
    explain = functools.partial(why_recall_fell, comparison)
    for finding in clean_findings(comparison.clean, allowance, comparison.has_same_data, explain):
        # One model can give other answers on another device, and that is a true loss.
        if finding.undecided:
            finding = _unless_same_audit(comparison, finding)
        finding = _with_other_images(comparison, with_every_image(comparison.new.images, finding))
        yield _with_thresholds(comparison, finding)
    missed = {
        "the baseline": comparison.old.missed_flips,
        "this audit": comparison.new.missed_flips,
    }
    sweeps = comparison.sweep, *comparison.sweep_at_bounds
    for families in zip(*(_fragility(comparison, x, rules, alpha) for x in sweeps), strict=True):
        found, *at_bounds = (family.finding() for family in families)
        finding = allowing_for(missed, found, at_bounds)
        finding = _unless_same_audit(comparison, _with_region_floors(comparison, finding))
        finding = without_footing(comparison.new, _with_other_images(comparison, finding))
        yield without_footing(comparison.old, finding) if finding.passed else finding
    yield contract_finding(comparison, rules.allow_change)


def _unless_same_audit(comparison: AuditPair, finding: Finding) -> Finding:
    """A model is no worse than itself on the same images, whichever of them were swept."""
    if finding.passed or not comparison.is_same_audit:
        return finding
    return finding.revised("passed", "Both audits are of the same model, on the same images.")


def _with_region_floors(comparison: AuditPair, finding: Finding) -> Finding:
    """A sweep that counted small regions as larger ones found fewer flips, which flatters its model."""
    old = comparison.old.record
    new = comparison.new.record
    is_baseline_flattered = old.region_floor > new.region_floor
    is_in_doubt = not finding.passed if is_baseline_flattered else finding.status != "failed"
    if old.region_floor == new.region_floor or not is_in_doubt:
        return finding
    areas = (new if is_baseline_flattered else old).cases["area"].to_numpy()
    if not ((areas > 0) & (areas < max(old.region_floor, new.region_floor))).any():
        return finding
    flattered = "The baseline" if is_baseline_flattered else "This audit"
    detail = f"{flattered} counted fewer flips of small regions, so the two sweeps cannot settle it"
    return finding.revised("undecided", f"{detail}. {AUDIT_AGAIN}")


def _with_thresholds(comparison: AuditPair, finding: Finding) -> Finding:
    """Each model is taken at its own threshold, which a reviewer must know if it has moved."""
    old = f"{comparison.old.summary.threshold:.4g}"
    new = f"{comparison.new.summary.threshold:.4g}"
    moved = f"That is at a threshold of {new}, and the baseline's was {old}."
    return finding if old == new else replace(finding, detail=f"{finding.detail} {moved}")


def _with_other_images(comparison: AuditPair, finding: Finding) -> Finding:
    are_complete = comparison.old.images.is_complete and comparison.new.images.is_complete
    if not (finding.more_images and are_complete) or comparison.images.is_paired:
        return finding
    advice = "Far fewer are needed if both models are audited on the same images."
    return replace(finding, detail=f"{finding.detail} {advice}")


def _fragility_standard(comparison: AuditPair, rules: Rules, alpha: float) -> tuple[Standard, bool]:
    """Gives the standard for fragility, and whether both audits swept all of the same data."""
    old = comparison.old.summary.counts
    new = comparison.new.summary.counts
    unused = max(old.unswept, new.unswept)
    same_data = comparison.has_same_data or comparison.is_same_audit
    is_whole = comparison.swept.is_paired and same_data and not unused
    z = Z_SAMPLE
    if is_whole:
        z = 0 if comparison.swept.shared >= ENOUGH_IMAGES else Z_WHOLE
    # Advice about the new audit alone needs no name for it.
    sampled = ""
    if old.unswept:
        sampled = "both audits" if new.unswept else "the baseline's audit"
    tolerance = max(rules.fragility_tolerance, rules.tolerance)
    margin = tolerance or ERROR_MARGIN
    used = min(old.swept, new.swept)
    return Standard(tolerance, margin, alpha, z, False, unused, used, sampled), is_whole


def _fragility(
    comparison: AuditPair, changes: SweepChanges, rules: Rules, alpha: float
) -> Iterator[Family]:
    standard, is_whole = _fragility_standard(comparison, rules, alpha)
    audit = comparison.new
    targets = f"{audit.summary.words.target.capitalize()}s"
    harmed = "turned wrong" if audit.summary.labelled else "changed"
    counted_as = ("of" if audit.task.picks_one_class else "on", "image")
    for change, title in (
        (changes.worst_channel, f"{targets} {harmed} by losing the worst channel"),
        (changes.any_channel, f"Images {harmed} by losing any one channel"),
    ):
        least = max(SMALLEST_PART * standard.tolerance, rules.tolerance)
        allowed = min(standard.tolerance, max(change.before, least))
        doubling = replace(standard, tolerance=allowed, margin=allowed or standard.margin)
        check = Check(f"against: {change.name}", title, "swept")
        yield Family(check, [change], doubling, counted_as)

    for_each_pair = replace(
        standard,
        tolerance=PAIR_FACTOR * standard.tolerance,
        margin=PAIR_FACTOR * standard.margin,
        alpha=alpha / max(len(changes.pairs), 1),
        z=0 if is_whole else standard.z,
    )
    title = "Images that one lost channel tips from class to class"
    check = Check("against: class pairs", title, "swept")
    # Missed flips could be of a pair that neither sweep saw.
    pairs = changes.pairs + [x for x in changes.unseen_pairs if not is_whole or x.rise > 0]
    yield Family(check, pairs, for_each_pair, within_class=True)
