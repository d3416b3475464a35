"""What `--against` compares of the untouched models, and the standard for each comparison."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from weaklink.gate.bounds import SLACK
from weaklink.gate.comparison import Comparison
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Check, Finding, Shortfall
from weaklink.gate.pairing import Change
from weaklink.gate.shortcuts import why_recall_fell
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard
from weaklink.records.upgrade import AUDIT_AGAIN
from weaklink.wording import listed

# The margin for one class, or for one confusion within it.
CLASS_MARGIN = 0.15
# Rounding alone moves an IoU or a mAP, so a smaller fall in one never fails.
ROUNDING = 0.005
ON_IMAGES = ("on", "image")


def found_share_name(audit: Evidence) -> str:
    """Names the share of the targets that a model finds."""
    if not audit.summary.labelled:
        return "agreement with the baseline"
    return audit.task.changes.found_share_name or audit.summary.words.measure


class CleanRules:
    """Judges the untouched models in one way of running them. Each finding has the risk `alpha`."""

    def __init__(self, comparison: Comparison, way: Evidence, tolerance: float, alpha: float):
        self._comparison = comparison
        self._changes = comparison.clean[way]
        self._way = way
        self._tolerance = tolerance
        self._alpha = alpha
        self._is_labelled = way.summary.labelled
        self._noun = way.summary.words.target
        # Two good models' boxes or maps differ more from each other than their IoUs with labels do.
        self._iou_margin = ERROR_MARGIN if self._is_labelled else CLASS_MARGIN

    def findings(self) -> Iterator[Finding]:
        changes = self._changes
        opening = self._way.opening
        noun = self._noun
        title = f"Change in {found_share_name(self._way)}"
        errors = self._overall("errors", title, changes.errors, "The share that is right")
        yield replace(errors, counted_as=("of", noun)).finding(opening)
        if not self._way.task.picks_one_class:
            title = f"False {noun}s, as a share of the true ones"
            if not self._is_labelled:
                title = f"New {noun}s, as a share of the baseline's"
            yield self._overall(f"false {noun}s", title, changes.false_decisions()).finding(opening)
            yield from self._metrics()
            yield from self._boxes()
        if regions := changes.regions():
            title = "Change in the mean IoU of each class's regions"
            family = self._by_class("IoU of regions", title, regions, self._iou_margin)
            yield replace(family, counted_as=("on", noun)).finding(opening)
        yield self._recall()
        title = "Change in each kind of mistake"
        family = self._by_class("confusions", title, changes.confusions.values())
        standard = replace(family.standard, of_targets=False)
        yield replace(family, as_right=False, standard=standard).finding(opening)

    def _standard(self, margin: float, count: int, z_for_same_data: float) -> Standard:
        margin = max(margin, self._tolerance)
        # A change with no labels may be for the better, so it fails only once it is past the margin.
        tolerance = self._tolerance if self._is_labelled else margin
        z = z_for_same_data if self._comparison.has_same_data else Z_SAMPLE
        return Standard(tolerance, margin, self._alpha / max(count, 1), z)

    def _overall(
        self, name: str, title: str, change: Change, subject: str = "", margin: float = ERROR_MARGIN
    ) -> Family:
        """A change that has a subject is told as the share that is right."""
        check = Check(f"against: {name}", title)
        standard = self._standard(margin, 1, Z_WHOLE)
        return Family(check, [change], standard, ON_IMAGES, as_right=bool(subject), subject=subject)

    def _by_class(
        self, name: str, title: str, changes: Collection[Change], margin: float = CLASS_MARGIN
    ) -> Family:
        check = Check(f"against: {name}", title)
        standard = self._standard(margin, len(changes), 0)
        of_targets = not self._way.task.picks_one_class
        standard = replace(standard, margin=standard.margin - 1e-9, of_targets=of_targets)
        counted_as = ("of", self._noun)
        return Family(check, [*changes], standard, counted_as, within_class=True, as_right=True)

    def _recall(self) -> Finding:
        title = "Change in how often each class is recognised"
        family = self._by_class("recall", title, self._changes.classes.values())
        recall = family.finding(self._way.opening)
        if not recall.passed:
            reasons = why_recall_fell(self._comparison, self._changes)
            return replace(recall, detail=" ".join([recall.detail, *reasons]))
        old_labels = self._changes.targets.old_labels.tolist()
        if missing := sorted(set(old_labels) - self._changes.classes.keys()):
            names = listed(self._comparison.names[index] for index in missing)
            lack = Shortfall(old_labels.count(missing[0]), False, "of the class")
            return family.check.finding(lack, f"This audit has no image of {names}.")
        return recall

    def _metrics(self) -> Iterator[Finding]:
        metrics = self._changes.metrics
        words = self._way.summary.words
        basis = "" if self._is_labelled else ", with the baseline's answers as labels"
        if metrics.mean:
            title = f"Change in {metrics.mean.name}{basis}"
            subject = f"The {metrics.mean.name}"
            mean = self._overall(words.metric, title, metrics.mean, subject, self._iou_margin)
            yield self._metric_finding(_past_rounding(mean))
        if metrics.classes:
            title = f"Change in each class's {words.class_metric}, over all the images{basis}"
            # A figure over pixels is steadier than one over objects or labels.
            margin = self._iou_margin if self._way.task.decides_pixels else CLASS_MARGIN
            each = self._by_class(words.class_metric, title, metrics.classes, margin)
            yield self._metric_finding(_past_rounding(replace(each, counted_as=ON_IMAGES)))

    def _metric_finding(self, family: Family) -> Finding:
        """A total that has no test by image passes only if it did not fall, on the same images."""
        finding = family.finding(self._way.opening)
        if self._changes.metrics.is_by_image or finding.status == "failed":
            return finding
        worst_change = max(family.changes, key=lambda change: change.rise)
        detail = f"{self._way.opening}{family.describe(worst_change)}."
        has_held = worst_change.rise <= family.standard.tolerance + SLACK
        images = self._comparison.images
        if has_held and images.shared == len(images.old) == len(images.new):
            return finding.revised("passed", detail)
        lacking = f"An audit holds only that total, which cannot settle it. {AUDIT_AGAIN}"
        return finding.revised("undecided", f"{detail} {lacking}")

    def _boxes(self) -> Iterator[Finding]:
        fits = self._changes.box_fits
        if not (fits and (change := self._changes.boxes())):
            return
        title = "Change in how well the boxes fit, for the objects that both models find"
        truth = "their labels" if self._is_labelled and fits.has_label_boxes else "the baseline's"
        subject = f"The boxes' mean IoU with {truth}"
        family = self._overall("IoU of boxes", title, change, subject, self._iou_margin)
        # The comparison of mAP carries the doubt about other images.
        standard = replace(family.standard, z=0)
        family = _past_rounding(replace(family, standard=standard, counted_as=("on", self._noun)))
        if fits.has_label_boxes or change.rise <= family.standard.tolerance:
            yield family.finding(self._way.opening)
        else:
            lacking = "Neither audit holds its labels' boxes, to show which fit better."
            detail = f"{family.describe(change)}. {lacking} {AUDIT_AGAIN}"
            yield family.check.finding("undecided", detail)


def _past_rounding(family: Family) -> Family:
    tolerance = max(family.standard.tolerance, ROUNDING)
    return replace(family, standard=replace(family.standard, tolerance=tolerance, of_targets=True))
