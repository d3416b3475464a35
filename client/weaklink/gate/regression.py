"""What `--against` compares, and the standard that it holds each comparison to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from weaklink.audit.schema import AuditSummary
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK
from weaklink.gate.comparison import Comparison
from weaklink.gate.contract import contract_finding
from weaklink.gate.findings import AUDIT_AGAIN, Finding, Shortfall, undecided, unknown, worst
from weaklink.gate.limits import without_footing
from weaklink.gate.metrics import metric_changes
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.gate.shortcuts import why_recall_fell
from weaklink.gate.standards import Family, Standard
from weaklink.wording import listed

# The margins for all errors, and for one class or one confusion within it.
ERROR_MARGIN = 0.05
CLASS_MARGIN = 0.15
# Rounding alone moves an IoU or a mAP, so a smaller fall in one never fails.
ROUNDING = 0.005
# Within one class, the tolerance for fragility is this many times as large.
PAIR_FACTOR = 3
# A share that is small may at most double, down to this part of the tolerance for fragility.
SMALLEST_PART = 0.4
# In standard errors: the bound on a whole data set that is small, and that on a sample.
Z_WHOLE = 1.645
Z_SAMPLE = 2.75
# The rate of false alarms is shared equally between these findings. The contract's is no test.
FINDINGS = {"classify": 6, "multi-label": 9, "detect": 10, "segment": 10}


def regressions(comparison: Comparison, rules: Rules) -> Iterator[Finding]:
    alpha = rules.false_alarm_rate / FINDINGS[comparison.new.summary.task]
    ways = comparison.new.ways
    by_rule: dict[str, list[Finding]] = {}
    for way in reversed(ways):
        for finding in _CleanRules(comparison, way, rules, alpha / len(ways)).findings():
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


def found_measure(summary: AuditSummary) -> str:
    """What to call the share of the targets that are found."""
    if not summary.labelled:
        return "agreement with the baseline"
    return "recall" if summary.task == "multi-label" else summary.words.measure


@dataclass(frozen=True)
class _CleanRules:
    """The comparisons of the untouched models, in one way of running them."""

    comparison: Comparison
    way: str
    rules: Rules
    alpha: float

    @property
    def _summary(self) -> AuditSummary:
        return self.comparison.new.summary

    def findings(self) -> Iterator[Finding]:
        changes = self.comparison.clean[self.way]
        summary = self._summary
        noun = summary.words.target
        title = f"Change in {found_measure(summary)}"
        errors = self._overall("errors", title, changes.errors)
        yield self._judged(
            replace(errors, counted_as=("of", noun), subject="The share that is right")
        )
        if changes.false:
            title = f"False {noun}s, as a share of the true ones"
            if not summary.labelled:
                title = f"New {noun}s, as a share of the baseline's"
            false = self._overall(f"false {noun}s", title, changes.false)
            yield self._judged(replace(false, as_right=False))
        if summary.words.metric:
            yield from self._metrics()
        if changes.boxes:
            yield self._boxes(changes.boxes)
        if changes.ious:
            title = "Change in the mean IoU of each class's regions"
            regions = self._by_class(
                "IoU of regions", title, changes.ious.values(), self._iou_margin
            )
            yield self._judged(replace(regions, counted_as=("on", noun)))
        yield self._recall(changes.classes.values())
        title = "Change in each kind of mistake"
        mistakes = self._by_class("confusions", title, changes.confusions.values())
        standard = replace(mistakes.standard, of_targets=False)
        yield self._judged(replace(mistakes, as_right=False, standard=standard))

    def _judged(self, family: Family) -> Finding:
        return family.finding(self.comparison.new.ways[self.way])

    def _standard(self, margin: float, count: int, z: float) -> Standard:
        margin = max(margin, self.rules.tolerance)
        # With no labels, a change may be for the better. So it fails only once it is past the margin.
        tolerance = self.rules.tolerance if self._summary.labelled else margin
        return Standard(tolerance, margin, self.alpha / max(count, 1), z)

    def _overall(
        self, name: str, title: str, change: Change, margin: float = ERROR_MARGIN
    ) -> Family:
        z = Z_WHOLE if self.comparison.has_same_data else Z_SAMPLE
        return Family(
            f"against: {name}",
            title,
            [change],
            self._standard(margin, 1, z),
            "predicted",
            as_right=True,
            counted_as=("on", "image"),
        )

    def _by_class(
        self, name: str, title: str, changes: Iterable[Change], margin: float = CLASS_MARGIN
    ) -> Family:
        changes = list(changes)
        z = 0 if self.comparison.has_same_data else Z_SAMPLE
        standard = self._standard(margin, len(changes), z)
        of_targets = self._summary.task != "classify"
        return Family(
            f"against: {name}",
            title,
            changes,
            replace(standard, margin=standard.margin - 1e-9, of_targets=of_targets),
            "predicted",
            within_class=True,
            as_right=True,
            counted_as=("of", self._summary.words.target),
        )

    @property
    def _iou_margin(self) -> float:
        """Two good models' boxes or maps differ more from each other than their IoUs with labels do."""
        return ERROR_MARGIN if self._summary.labelled else CLASS_MARGIN

    def _recall(self, changes: Iterable[Change]) -> Finding:
        comparison = self.comparison
        title = "Change in how often each class is recognised"
        recall = self._judged(self._by_class("recall", title, changes))
        if (missing := comparison.missing_classes) and recall.passed:
            names = listed(comparison.names[index] for index in missing)
            count = int(sum(comparison.predicted.old_labels == missing[0]))
            lack = Shortfall(count, False, "of the class")
            detail = f"This audit has no image of {names}."
            return undecided(recall.rule, title, detail, lack, "predicted")
        reasons = [] if recall.passed else why_recall_fell(comparison, self.way)
        return replace(recall, detail=" ".join([recall.detail, *reasons]))

    def _metrics(self) -> Iterator[Finding]:
        changes = metric_changes(self.comparison, self.way)
        words = self._summary.words
        basis = "" if self._summary.labelled else ", with the baseline's answers as labels"
        families = []
        if changes.mean:
            title = f"Change in {changes.name}{basis}"
            mean = self._overall(words.metric, title, changes.mean, self._iou_margin)
            families.append(replace(mean, subject=f"The {changes.name}"))
        if changes.classes:
            title = f"Change in each class's {words.class_metric}, over all the images{basis}"
            margin = self._iou_margin if self._summary.task == "segment" else CLASS_MARGIN
            each = self._by_class(words.class_metric, title, changes.classes.values(), margin)
            families.append(replace(each, counted_as=("on", "image")))
        for family in map(_past_rounding, families):
            finding = self._judged(family)
            yield finding if changes.is_by_image else self._from_totals(family, finding)

    def _from_totals(self, family: Family, finding: Finding) -> Finding:
        """With no test by image, only a total that did not fall, on the same images, can pass."""
        if finding.status == "failed":
            return finding
        worst_change = max(family.changes, key=lambda change: change.rise)
        detail = f"{self.comparison.new.ways[self.way]}{family.describe(worst_change)}."
        has_held = worst_change.rise <= family.standard.tolerance + SLACK
        if has_held and self.comparison.has_same_images:
            return Finding(finding.rule, True, detail, title=finding.title)
        lacking = f"An audit holds only that total, which cannot settle it. {AUDIT_AGAIN}"
        return unknown(finding.rule, f"{detail} {lacking}", finding.title)

    def _boxes(self, change: Change) -> Finding:
        title = "Change in how well the boxes fit, for the objects that both models find"
        family = _past_rounding(self._overall("IoU of boxes", title, change, self._iou_margin))
        has_labels = self._summary.labelled and self.comparison.has_label_boxes
        subject = "their labels" if has_labels else "the baseline's"
        family = replace(
            family,
            # The comparison of mAP carries the doubt about other images.
            standard=replace(family.standard, z=0),
            counted_as=("on", "object"),
            subject=f"The boxes' mean IoU with {subject}",
        )
        if self.comparison.has_label_boxes or change.rise <= family.standard.tolerance:
            return self._judged(family)
        lacking = "Neither audit holds its labels' boxes, to show which fit better."
        return unknown(family.rule, f"{family.describe(change)}. {lacking} {AUDIT_AGAIN}", title)


def _past_rounding(family: Family) -> Family:
    tolerance = max(family.standard.tolerance, ROUNDING)
    return replace(family, standard=replace(family.standard, tolerance=tolerance, of_targets=True))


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
