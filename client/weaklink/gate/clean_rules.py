"""What is compared of two untouched models, and the standard for each comparison."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from weaklink.gate.bounds import SLACK
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.clean_evidence import CleanEvidence, Sample
from weaklink.gate.findings import Check, Finding, Shortfall, worst
from weaklink.gate.pairing import Change
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard
from weaklink.records.upgrade import AUDIT_AGAIN
from weaklink.statistics import Z_95
from weaklink.wording import listed

# The margin for one class, or for one confusion within it.
CLASS_MARGIN = 0.15
# Rounding alone moves an IoU or a mAP, so a smaller fall in one never fails.
ROUNDING = 0.005
# This is the chance on each side of a 95% interval.
BEYOND_INTERVAL = 0.025
ON_IMAGES = ("on", "image")


@dataclass(frozen=True)
class Allowance:
    """How much worse a model may be, and how often a sound one may be failed."""

    # A loss up to this size never fails: over all the data, and within one class.
    tolerance: float
    class_tolerance: float
    false_alarm_rate: float
    # A class may lose this many images, however few it has, and leave no doubt.
    stray_images: int = 0
    # A loss over all the data fails only if its whole interval is past the tolerance.
    fails_by_bound: bool = False


def found_share_name(model: CleanEvidence) -> str:
    """Names the share of the targets that a model finds."""
    if not model.is_labelled:
        return f"agreement with the {model.terms.baseline}"
    return model.task.changes.found_share_name or model.words.measure


def clean_findings(
    by_way: Mapping[CleanEvidence, CleanChanges],
    allowance: Allowance,
    has_same_data: bool = True,
    why_recall_fell: Callable[[CleanChanges], Sequence[str]] = lambda changes: (),
) -> list[Finding]:
    """Judges each way of running the new model, and keeps each rule's worst finding.

    Of findings that are equally bad, that of the last way is kept. `why_recall_fell` gives the
    sentences that follow a finding of a class's loss.
    """
    by_rule: dict[str, list[Finding]] = {}
    for way, changes in reversed(list(by_way.items())):
        alpha = allowance.false_alarm_rate / way.task.changes.test_count / len(by_way)
        rules = CleanRules(way, changes, allowance, alpha, has_same_data, why_recall_fell(changes))
        for finding in rules.findings():
            by_rule.setdefault(finding.rule, []).append(finding)
    return [worst(findings) for findings in by_rule.values()]


def with_every_image(images: Sample, finding: Finding) -> Finding:
    """The images that a time budget left out could show a small loss clearly."""
    if finding.status == "failed" or images.is_complete:
        return finding
    lack = Shortfall(images.total - len(images), in_the_data=True)
    detail = f"Only {len(images):,} of {images.total:,} images were predicted."
    return finding.revised(lack, detail, "predicted")


class CleanRules:
    """Judges the untouched models in one way of running them. Each finding has the risk `alpha`."""

    def __init__(
        self,
        way: CleanEvidence,
        changes: CleanChanges,
        allowance: Allowance,
        alpha: float,
        has_same_data: bool,
        recall_notes: Sequence[str],
    ) -> None:
        self._recall_notes = recall_notes
        self._changes = changes
        self._has_same_data = has_same_data
        self._baseline = way.terms.baseline
        self._way = way
        self._allowance = allowance
        self._alpha = alpha
        self._is_labelled = way.is_labelled
        self._noun = way.words.target
        # Two good models' boxes or maps differ more from each other than their IoUs with labels do.
        self._iou_margin = ERROR_MARGIN if self._is_labelled else CLASS_MARGIN

    def findings(self) -> Iterator[Finding]:
        changes = self._changes
        opening = self._way.opening
        noun = self._noun
        title = f"Change in {found_share_name(self._way)}"
        subject = "The share that is right" if self._is_labelled else "The share that stays"
        errors = self._overall("errors", title, changes.errors, subject)
        errors = self._by_interval(errors, is_one_way=not self._is_labelled)
        yield replace(errors, counted_as=("of", noun)).finding(opening)
        if not self._way.task.picks_one_class:
            title = f"False {noun}s, as a share of the true ones"
            if not self._is_labelled:
                title = f"New {noun}s, as a share of the {self._baseline}'s"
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

    def _standard(
        self, tolerance: float, margin: float, count: int, z_for_same_data: float
    ) -> Standard:
        margin = max(margin, tolerance)
        # A change with no labels may be for the better, so it fails only once it is past the margin.
        tolerance = tolerance if self._is_labelled else margin
        z = z_for_same_data if self._has_same_data else Z_SAMPLE
        alpha = self._alpha / max(count, 1)
        return Standard(tolerance, margin, alpha, z, fails_by_bound=self._allowance.fails_by_bound)

    def _overall(
        self, name: str, title: str, change: Change, subject: str = "", margin: float = ERROR_MARGIN
    ) -> Family:
        """A change that has a subject is told as the share that is right."""
        check = Check(f"against: {name}", title)
        standard = self._standard(self._allowance.tolerance, margin, 1, Z_WHOLE)
        return Family(check, [change], standard, ON_IMAGES, as_right=bool(subject), subject=subject)

    def _by_interval(self, family: Family, is_one_way: bool = False) -> Family:
        """Has a main figure judged by the 95% interval that is shown beside it, if that is wanted."""
        if not self._allowance.fails_by_bound:
            return family
        standard = replace(family.standard, z=Z_95, alpha=BEYOND_INTERVAL, is_one_way=is_one_way)
        return replace(family, standard=standard)

    def _by_class(
        self, name: str, title: str, changes: Collection[Change], margin: float = CLASS_MARGIN
    ) -> Family:
        check = Check(f"against: {name}", title)
        standard = self._standard(self._allowance.class_tolerance, margin, len(changes), 0)
        of_targets = not self._way.task.picks_one_class
        standard = replace(
            standard,
            margin=standard.margin - 1e-9,
            of_targets=of_targets,
            stray_images=self._allowance.stray_images,
        )
        counted_as = ("of", self._noun)
        return Family(check, [*changes], standard, counted_as, within_class=True, as_right=True)

    def _recall(self) -> Finding:
        title = "Change in how often each class is recognised"
        family = self._by_class("recall", title, self._changes.classes.values())
        recall = family.finding(self._way.opening)
        if not recall.passed:
            return replace(recall, detail=" ".join([recall.detail, *self._recall_notes]))
        old_labels = self._changes.targets.old_labels.tolist()
        if missing := sorted(set(old_labels) - self._changes.classes.keys()):
            names = listed(self._way.names[index] for index in missing)
            lack = Shortfall(old_labels.count(missing[0]), False, "of the class")
            return family.check.finding(lack, f"This audit has no image of {names}.")
        return recall

    def _metrics(self) -> Iterator[Finding]:
        metrics = self._changes.metrics
        words = self._way.words
        basis = "" if self._is_labelled else f", with the {self._baseline}'s answers as labels"
        if metrics.mean:
            title = f"Change in {metrics.mean.name}{basis}"
            subject = f"The {metrics.mean.name}"
            mean = self._overall(words.metric, title, metrics.mean, subject, self._iou_margin)
            yield self._metric_finding(_past_rounding(self._by_interval(mean)))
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
        images = self._changes.images
        if has_held and images.shared == len(images.old) == len(images.new):
            return finding.revised("passed", detail)
        lacking = f"An audit holds only that total, which cannot settle it. {AUDIT_AGAIN}"
        return finding.revised("undecided", f"{detail} {lacking}")

    def _boxes(self) -> Iterator[Finding]:
        fits = self._changes.box_fits
        if not (fits and (change := self._changes.boxes())):
            return
        title = "Change in how well the boxes fit, for the objects that both models find"
        has_labels = self._is_labelled and fits.has_label_boxes
        truth = "their labels" if has_labels else f"the {self._baseline}'s"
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
