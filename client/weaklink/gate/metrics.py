"""The rules on what a task's users measure: mAP, mean IoU or mean F1, and each class's own figure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from weaklink.audit.schema import AuditSummary, Metric
from weaklink.errors import InputError
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK, Share, judge_share
from weaklink.gate.comparison import Comparison
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import AUDIT_AGAIN, Finding, Shortfall, undecided, unknown, worst
from weaklink.gate.limits import require_labels
from weaklink.gate.pairing import Change, Jackknifed
from weaklink.gate.targets import grader_of
from weaklink.tasks.estimates import Difference, Estimate, differences, estimate
from weaklink.tasks.words import WORDS
from weaklink.wording import counted

# Each rule on a least figure, with the task that has that figure.
LEAST_RULES = {"min_map": "detect", "min_mean_iou": "segment", "min_mean_f1": "multi-label"}


@dataclass(frozen=True)
class MetricChanges:
    """Rises in what each figure falls short of 1."""

    name: str
    # None if the labels of either audit hold nothing.
    mean: Change | None
    # None if an audit does not hold each class's figure.
    classes: dict[int, Change] | None
    # False if an older audit holds only its totals, and not what each image adds to them.
    is_by_image: bool


def metric_changes(comparison: Comparison, way: str) -> MetricChanges:
    old, new = (audit.measured(audit.images, way) for audit in comparison.graded)
    if old is None or new is None:
        return _changes_in_totals(comparison, way)
    found = differences(
        old.measure,
        new.measure,
        (old.keys, new.keys),
        only_shared=comparison.images.is_paired,
        renumbered=comparison.renumbered[:-1],
    )
    name = grader_of(comparison.new.record).measure_name
    classes = {index: _change(comparison.names[index], x) for index, x in found.classes.items()}
    mean = _change(name, found.mean) if found.mean else None
    return MetricChanges(name, mean, classes, True)


def _change(name: str, difference: Difference) -> Change:
    return Change(
        name,
        1 - difference.before,
        1 - difference.after,
        difference.standard_error,
        difference.images,
        Jackknifed(difference),
    )


def _changes_in_totals(comparison: Comparison, way: str) -> MetricChanges:
    """With nothing to pair, each total is taken to vary as much as a share of its images could."""

    def change(name: str, before: float, after: float, images: int) -> Change:
        shares = (np.array([before, after]) * images + 1) / (images + 2)
        standard_error = math.sqrt(np.sum(shares * (1 - shares)) / (images + 2))
        return _change(name, Difference(before, after, standard_error, images, before - after))

    old, new = comparison.old, comparison.new
    name = grader_of(new.record).metric_name
    before, after = (_total(audit.summary, way) for audit in (old, new))
    if before is None or after is None:
        return MetricChanges(name, None, None, False)
    mean = change(name, before, after, min(len(old.images), len(new.images)))
    earlier = {int(comparison.renumbered[x.class_index]): x for x in old.summary.per_class}
    classes = {}
    for now in new.summary.per_class:
        was = earlier.get(now.class_index)
        if was and was.iou is not None and now.iou is not None and was.images and now.images:
            classes[now.class_index] = change(
                comparison.names[now.class_index], was.iou, now.iou, min(was.images, now.images)
            )
    return MetricChanges(name, mean, classes or None, False)


def _total(summary: AuditSummary, way: str) -> float | None:
    """The usual figure, as the audit's summary has it."""
    metric: Metric | None = summary.clean.metric if summary.clean else None
    if metric is None:
        return None
    return metric.shipped if way == "shipped" and metric.shipped is not None else metric.value


def least_metric(audit: Evidence, rule: str, least: float) -> Finding:
    summary = audit.summary
    if summary.task != LEAST_RULES[rule]:
        own = next((x for x, task in LEAST_RULES.items() if task == summary.task), "min_accuracy")
        model = next(words.model for task, words in WORDS.items() if task == LEAST_RULES[rule])
        raise InputError(
            f"The rule {rule} is for a {model}, and this audit is of a {summary.words.model}. Use {own}."
        )
    require_labels(audit, rule)
    title = f"Minimum {grader_of(audit.record).measure_name}"
    findings = _least_in_each_way(audit, rule, least)
    return replace(
        worst([finding for _, finding in sorted(findings, key=lambda x: x[0])]), title=title
    )


def _least_in_each_way(audit: Evidence, rule: str, least: float) -> Iterator[tuple[float, Finding]]:
    """Each finding, after the figure that it is about."""
    images = audit.evaluated_images
    grader = grader_of(audit.record)
    total = int(images.sizes.sum())
    for way, opening in audit.ways.items():
        name = grader.measure_name
        if measured := audit.measured(images, way):
            found = estimate(measured.measure, measured.keys)
        else:
            name = grader.metric_name
            value = _total(audit.summary, way)
            if len(images) < len(audit.images):
                detail = f"This audit does not hold the {name} of its held-out data. {AUDIT_AGAIN}"
                yield 0, unknown(rule, detail)
                continue
            holders = int(np.count_nonzero(images.column("weight")))
            found = None if value is None else Estimate(value, 0, holders)
        if found is None:
            detail = f"The labels hold no {audit.summary.words.target}, so there is no {name}."
            yield 0, unknown(rule, f"{detail} Audit images that have some.")
            continue

        on = f"on {counted(total, 'image')}"
        if not images.is_complete:
            on = f"estimated from {len(images):,} of {total:,} images"
        detail = f"{opening}The {name} is {found.value:.2%} {on}; the least is {least:.2%}."
        finding = _judged(rule, detail, found, len(images) / total, least)
        # mAP at 0.5 is never the lower, so it can fail the rule and cannot pass it.
        if name != grader.measure_name and finding.status != "failed":
            lacking = f"This audit does not hold the {grader.measure_name}. {AUDIT_AGAIN}"
            finding = unknown(rule, f"{detail} {lacking}")
        yield found.value, finding


def _judged(rule: str, detail: str, found: Estimate, covered: float, least: float) -> Finding:
    """As a share of the images that hold a target; or of fewer, if it varies more than that would.

    `covered` is the part of the data that was predicted.
    """
    if covered == 1 and found.images >= ENOUGH_IMAGES:
        return Finding(rule, found.value >= least - SLACK, detail)
    as_precise = found.value * (1 - found.value) / max(found.standard_error**2, SLACK)
    seen = max(min(int(as_precise), found.images), 1) if 0 < found.value < 1 else found.images
    sizes = np.array([math.ceil(seen / covered)])
    share = Share(sizes, np.array([seen]), np.array([(1 - found.value) * seen]))
    status, lack = judge_share(share, 1 - least)
    if lack is None:
        return Finding(rule, status == "passed", detail)
    available = found.images / covered - found.images
    most = available if lack.in_the_data else ENOUGH_IMAGES - found.images
    more = max(round(min(lack.images * found.images / seen, most)), 1)
    return undecided(rule, "", detail, Shortfall(more, lack.in_the_data), "predicted")
