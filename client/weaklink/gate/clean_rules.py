"""What `--against` compares of the untouched models, and the standard for each comparison."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from weaklink.audit.schema import AuditSummary
from weaklink.gate.bounds import SLACK
from weaklink.gate.comparison import Comparison
from weaklink.gate.findings import AUDIT_AGAIN, Finding, Shortfall, undecided, unknown
from weaklink.gate.metrics import metric_changes
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.gate.shortcuts import why_recall_fell
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard
from weaklink.wording import listed

# The margin for one class, or for one confusion within it.
CLASS_MARGIN = 0.15
# Rounding alone moves an IoU or a mAP, so a smaller fall in one never fails.
ROUNDING = 0.005


def found_measure(summary: AuditSummary) -> str:
    """What to call the share of the targets that are found."""
    if not summary.labelled:
        return "agreement with the baseline"
    return "recall" if summary.task == "multi-label" else summary.words.measure


@dataclass(frozen=True)
class CleanRules:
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
