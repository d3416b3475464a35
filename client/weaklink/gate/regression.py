"""Judge the changes between two audits.

A comparison fails if a rise is statistically clear, and larger than its tolerance. It passes only
if the evidence rules out a rise that matters, which is called its margin. Between lies undecided.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from scipy import special

from weaklink.audit.schema import AuditSummary
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK
from weaklink.gate.comparison import Comparison
from weaklink.gate.findings import WORST_FIRST, Finding, Shortfall, Status, undecided, worst
from weaklink.gate.limits import without_footing
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.wording import counted, listed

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


@dataclass(frozen=True)
class Standard:
    """What a family of changes is held to."""

    tolerance: float
    margin: float
    # The chance of a false alarm, for each change.
    alpha: float
    # The bound is the rise plus this many standard errors. 0 takes the counts as they are.
    z: float
    # If the audits are samples: how many more images of the data there are.
    unused_images: int = 0
    # And how many the smaller sample has.
    used_images: int = 0
    # The rows are objects, labels or regions, of which even a good model may find few.
    of_targets: bool = False


def status_of(change: Change, standard: Standard) -> Status:
    doubt = standard.z * change.standard_error
    # A sample must show that the whole data set, too, would be past the tolerance.
    least = change.rise - doubt if standard.unused_images else change.rise
    if least > standard.tolerance + SLACK and change.counts.p < standard.alpha:
        return "failed"
    # One image is never evidence against a class, unless it is half of the class.
    is_one_image = not standard.z and change.rise * change.images < 1.5 and change.rise < 0.5
    if standard.of_targets:
        is_one_image &= change.counts.worsened <= 1
        if change.rise > max((1 - change.before) / 2, standard.tolerance) and not is_one_image:
            return "undecided"  # It lost most of what it found, however little that was.
    is_within = _credited_rise(change) + doubt <= standard.margin + SLACK
    return "passed" if is_within or is_one_image else "undecided"


def _credited_rise(change: Change) -> float:
    """On few images, a gain may be luck, and so it offsets no doubt."""
    return change.rise if change.images >= ENOUGH_IMAGES else max(change.rise, 0)


def _more_images(change: Change, standard: Standard) -> int:
    """If the shares stayed as they are."""
    if change.rise < standard.margin:
        needed = standard.z
        gap = standard.margin - _credited_rise(change)
    else:
        needed = max(-special.ndtri(standard.alpha), standard.z)
        gap = change.rise - standard.tolerance * bool(standard.unused_images)
    factor = min((needed * change.standard_error / max(gap, 1e-9)) ** 2, 100)
    return max(math.ceil(change.images * (factor - 1)), 1)


@dataclass(frozen=True)
class Family:
    rule: str
    title: str
    changes: list[Change]
    standard: Standard
    # What an audit does to the images that are compared: "predicted", or "swept".
    step: str
    # Shares of one class's images.
    within_class: bool = False
    # The shares are told as their complements: as accuracy, and not as errors.
    as_right: bool = False
    # What comes before the count of rows, and what they are.
    counted_as: tuple[str, str] = ("of", "image")

    def describe(self, change: Change) -> str:
        before, after = (1 - x if self.as_right else x for x in (change.before, change.after))
        rows = f"{self.counted_as[0]} {counted(change.images, self.counted_as[1])}"
        if self.within_class:
            return f"{change.name} went from {before:.0%} to {after:.0%} {rows}"
        opening = "The share that is right went from" if self.as_right else "From"
        return f"{opening} {before:.1%} to {after:.1%} {rows}"

    def finding(self, opening: str = "") -> Finding:
        if not self.changes:
            return Finding(
                self.rule, True, f"{opening}There is none in either model.", title=self.title
            )
        judged = [(status_of(x, self.standard), x) for x in self.changes]
        judged.sort(key=lambda pair: (WORST_FIRST.index(pair[0]), -pair[1].rise))
        status, first = judged[0]
        counts = first.counts
        statistics = (
            f"{first.name}: {counts.worsened:,} shared images got worse and {counts.improved:,} better; "
            f"p = {counts.p:.2g}, and below {self.standard.alpha:.2g} is clear."
        )
        if status == "passed":
            detail = f"{self.describe(first)}."
            if self.within_class:
                detail = f"At worst, {detail}" if first.rise > 0 else "None got worse."
            return Finding(
                self.rule, True, opening + detail, title=self.title, statistics=statistics
            )
        same = [change for own, change in judged if own == status]
        detail = f"{opening}{listed(map(self.describe, same), 3, '; ')}."
        if status == "failed":
            return Finding(self.rule, False, detail, title=self.title, statistics=statistics)
        if first.rise > self.standard.margin:
            detail += " On so few images, that could be chance."
        else:
            detail += f" A change of {100 * self.standard.margin:.3g} points for the worse cannot be ruled out."
        return undecided(
            self.rule, self.title, detail, self._shortfall(same), self.step, statistics
        )

    def _shortfall(self, changes: list[Change]) -> Shortfall:
        standard = self.standard
        more = max(_more_images(change, standard) for change in changes)
        if standard.unused_images:
            if self.within_class:
                # A sample grows in every class at once.
                growth = max(_more_images(x, standard) / max(x.images, 1) for x in changes)
                more = max(math.ceil(growth * standard.used_images), more)
            return Shortfall(min(more, standard.unused_images), True)
        return Shortfall(more, False, "of the class" * self.within_class)


def regressions(comparison: Comparison, rules: Rules) -> Iterator[Finding]:
    alpha = rules.false_alarm_rate / FINDINGS[comparison.new.summary.task]
    ways = comparison.new.ways
    each_way = [
        list(_clean(comparison, x, ways[x], rules, alpha / len(ways))) for x in reversed(ways)
    ]
    for findings in zip(*each_way, strict=True):
        yield _with_every_image(comparison, _unless_same_model(comparison, worst(list(findings))))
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
