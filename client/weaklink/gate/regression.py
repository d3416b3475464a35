"""What `--against` compares, and the standard that it holds each comparison to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from weaklink.audit.schema import AuditSummary
from weaklink.gate.bounds import ENOUGH_IMAGES
from weaklink.gate.comparison import Comparison
from weaklink.gate.findings import Finding, Shortfall, undecided, worst
from weaklink.gate.limits import without_footing
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.gate.standards import Family, Standard
from weaklink.wording import listed

# The margins for all errors, and for one class or one confusion within it.
ERROR_MARGIN = 0.05
CLASS_MARGIN = 0.15
# Within one class, the tolerance for fragility is this many times as large.
PAIR_FACTOR = 3
# A share that is small may at most double, down to this part of the tolerance for fragility.
SMALLEST_PART = 0.4
# In standard errors: the bound on a whole data set that is small, and that on a sample.
Z_WHOLE = 1.645
Z_SAMPLE = 2.75
# The rate of false alarms is shared equally between these findings.
FINDINGS = {"classify": 6, "multi-label": 7, "detect": 7, "segment": 8}


def regressions(comparison: Comparison, rules: Rules) -> Iterator[Finding]:
    alpha = rules.false_alarm_rate / FINDINGS[comparison.new.summary.task]
    ways = comparison.new.ways
    each_way = [
        list(_clean(comparison, x, ways[x], rules, alpha / len(ways))) for x in reversed(ways)
    ]
    for findings in zip(*each_way, strict=True):
        finding = _unless_same_model(comparison, worst(list(findings)))
        yield _with_thresholds(comparison, _with_every_image(comparison, finding))
    for finding in _fragility(comparison, rules, alpha):
        finding = without_footing(comparison.new, _unless_same_model(comparison, finding))
        yield without_footing(comparison.old, finding) if finding.passed else finding


def found_measure(summary: AuditSummary) -> str:
    """What to call the share of the targets that are found."""
    if not summary.labelled:
        return "agreement with the baseline"
    return "recall" if summary.task == "multi-label" else summary.words.measure


def _clean(
    comparison: Comparison, column: str, opening: str, rules: Rules, alpha: float
) -> Iterator[Finding]:
    changes = comparison.clean[column]
    whole = comparison.has_same_data
    z = Z_WHOLE if whole else Z_SAMPLE
    summary = comparison.new.summary
    noun = summary.words.target

    def standard(margin: float, count: int, z: float, of_targets: bool = False) -> Standard:
        margin = max(margin, rules.tolerance)
        # With no labels, a change may be for the better. So it fails only once it is past the margin.
        tolerance = rules.tolerance if summary.labelled else margin
        return Standard(tolerance, margin, alpha / max(count, 1), z, of_targets=of_targets)

    def overall(
        rule: str, title: str, change: Change, as_right: bool, counted_as: tuple[str, str]
    ) -> Finding:
        family = Family(
            rule,
            title,
            [change],
            standard(ERROR_MARGIN, 1, z),
            "predicted",
            False,
            as_right,
            counted_as,
        )
        return family.finding(opening)

    def within_class(
        rule: str,
        title: str,
        own: Iterable[Change],
        as_right: bool,
        margin: float = CLASS_MARGIN,
        before_count: str = "of",
    ) -> Finding:
        own = list(own)
        each = standard(
            margin, len(own), 0 if whole else z, as_right and summary.task != "classify"
        )
        each = replace(each, margin=each.margin - 1e-9)
        return Family(
            rule, title, own, each, "predicted", True, as_right, (before_count, noun)
        ).finding(opening)

    yield overall(
        "against: errors", f"Change in {found_measure(summary)}", changes.errors, True, ("of", noun)
    )
    if changes.false:
        title = (
            f"False {noun}s, as a share of the true ones"
            if summary.labelled
            else f"New {noun}s, as a share of the baseline's"
        )
        yield overall(f"against: false {noun}s", title, changes.false, False, ("on", "image"))
    if summary.task == "segment":
        title = "Change in the IoU of each class's regions"
        margin = ERROR_MARGIN if summary.labelled else CLASS_MARGIN
        yield within_class("against: IoU", title, changes.ious.values(), True, margin, "on")

    title = "Change in how often each class is recognised"
    recall = within_class("against: recall", title, changes.classes.values(), True)
    if (missing := comparison.missing_classes) and recall.passed:
        names = listed(comparison.names[index] for index in missing)
        lack = Shortfall(
            int(sum(comparison.predicted.old_labels == missing[0])), False, "of the class"
        )
        recall = undecided(
            recall.rule, title, f"This audit has no image of {names}.", lack, "predicted"
        )
    yield recall
    yield within_class(
        "against: confusions",
        "Change in each kind of mistake",
        changes.confusions.values(),
        False,
    )


def _unless_same_model(comparison: Comparison, finding: Finding) -> Finding:
    """A model is no worse than itself. Only a clear loss on other data is still worth a failure."""
    if finding.passed or not comparison.is_same_model:
        return finding
    if finding.status == "failed" and not comparison.has_same_data:
        return finding
    detail = "Both audits are of the same model, so only their images differ."
    return replace(finding, passed=True, detail=detail, undecided=False, more_images=None)


def _with_thresholds(comparison: Comparison, finding: Finding) -> Finding:
    """Each model is taken at its own threshold, which a reviewer must know if it has moved."""
    old, new = (f"{x.summary.threshold:.4g}" for x in (comparison.old, comparison.new))
    if old == new:
        return finding
    moved = f"That is at a threshold of {new}, and the baseline's was {old}."
    return replace(finding, detail=f"{finding.detail} {moved}")


def _with_every_image(comparison: Comparison, finding: Finding) -> Finding:
    """The images that a time budget left out could show a small loss clearly."""
    predicted = comparison.new.images
    if finding.status == "failed" or predicted.is_complete:
        return finding
    lack = Shortfall(int(predicted.sizes.sum()) - len(predicted), in_the_data=True)
    detail = f"Only {len(predicted):,} of {predicted.sizes.sum():,} images were predicted."
    return undecided(finding.rule, finding.title, detail, lack, "predicted")


def _fragility(comparison: Comparison, rules: Rules, alpha: float) -> Iterator[Finding]:
    changes = comparison.sweep
    pairing = comparison.swept
    unused = max(x.summary.counts.unswept for x in (comparison.old, comparison.new))
    used = min(x.summary.counts.swept for x in (comparison.old, comparison.new))
    same_data = pairing.is_paired and (comparison.has_same_data or comparison.is_same_model)
    is_whole = same_data and not unused
    z = Z_SAMPLE
    if is_whole:
        z = 0 if pairing.shared >= ENOUGH_IMAGES else Z_WHOLE
    tolerance = max(rules.fragility_tolerance, rules.tolerance)
    standard = Standard(tolerance, tolerance or ERROR_MARGIN, alpha, z, unused, used)
    pairs = list(changes.pairs.values())
    each = Standard(
        PAIR_FACTOR * tolerance,
        PAIR_FACTOR * standard.margin,
        alpha / max(len(pairs), 1),
        0 if is_whole else z,
        unused,
        used,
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
