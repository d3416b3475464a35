"""Sum up a clean run: its accuracy, and each class's recall and most frequent mistakes."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun, GradedRun
from weaklink.audit.schema import Clean, Metric, Mistake, PerClass
from weaklink.statistics import sample_weights, weighted_mean
from weaklink.tasks.cases import Graded, is_false, is_found, is_target

LISTED_MISTAKES = 5


def clean_summary(clean: CleanRun) -> Clean:
    """Sums up the images that were predicted, weighted so that they stand for all the data."""
    grader = clean.data.grader
    strata = clean.data.strata
    outcomes = clean.known
    weights = outcomes["weight"] * sample_weights(strata[outcomes["row"]], np.bincount(strata))
    shipped = clean.shipped
    summary = Clean(
        images=len(outcomes),
        accuracy=weighted_mean(outcomes["credit"], weights),
        shipped_accuracy=weighted_mean(shipped.known["credit"], weights) if shipped else None,
        shipped_differences=clean.shipped_differences if shipped else None,
    )
    if not clean.task.has_decision_table:
        # Each image is its own one target, so the other figures would only repeat these.
        return summary

    _, cases = clean.audited.cases()
    chances = [grader.chance(image.cases) for image in clean.audited.graded(outcomes["row"])]
    figures = {
        "chance": weighted_mean(np.array(chances), weights),
        "decisions": int(np.sum((cases["decision"] >= 0) & (cases["prediction"] >= 0))),
        "targets": int(is_target(cases).sum()),
        "found": int(is_found(cases).sum()),
        "false": int(is_false(cases).sum()),
        "metric": _metric(clean, grader.metric_name, grader.metric),
    }
    if grader.measure_name != grader.metric_name:
        figures["strict_metric"] = _metric(
            clean, grader.measure_name, lambda graded: grader.measure(graded).value
        )
    return summary.model_copy(update=figures)


def _metric(
    clean: CleanRun, name: str, figure_of: Callable[[list[Graded]], float | None]
) -> Metric | None:
    rows = clean.known["row"]
    value = figure_of(clean.audited.graded(rows)) if clean.data.is_labelled else None
    if value is None:
        return None
    shipped = figure_of(clean.shipped.graded(rows)) if clean.shipped else None
    return Metric(name=name, value=value, shipped=shipped)


def per_class(clean: CleanRun, is_held_out: Array) -> list[PerClass]:
    """Describes each class that an image holds, or that the model falsely decides on."""
    data = clean.data
    grader = data.grader
    rows, cases = clean.audited.cases()

    def count(classes: Array) -> Array:
        return np.bincount(classes, minlength=grader.classes)

    labels = cases["label"][is_target(cases)]
    targets = count(labels)
    false = count(cases["prediction"][is_false(cases)])
    # Each image is listed once for each class that it holds.
    holders, held = np.divmod(np.unique(rows[is_target(cases)] << 32 | labels), 1 << 32)
    predicted = count(held)
    if clean.task.is_stratified(data.is_labelled):
        # The images that a time budget left out have a known class too.
        holders, held = np.arange(len(data.labels)), data.labels
    images = count(held)
    sweepable = count(held[~is_held_out[holders]])

    def recalls(run: GradedRun | None) -> dict[int, float]:
        if run is None:
            return {}
        _, run_cases = run.cases()
        found = count(run_cases["label"][is_found(run_cases)])
        return {index: found[index] / targets[index] for index in np.flatnonzero(targets).tolist()}

    recall = recalls(clean.audited if data.is_labelled else None)
    shipped_recall = recalls(clean.shipped)
    confusions = _confusions(grader.mistakes(rows, cases))
    ious = grader.class_ious(cases)
    counts_targets = clean.task.has_decision_table
    return [
        PerClass(
            class_index=index,
            images=images[index],
            sweepable=sweepable[index],
            predicted=predicted[index],
            recall=recall.get(index),
            shipped_recall=shipped_recall.get(index),
            confusions=confusions[index],
            targets=targets[index] if counts_targets else None,
            false=false[index] if counts_targets else None,
            iou=ious[index] if data.is_labelled and np.isfinite(ious[index]) else None,
        )
        for index in np.flatnonzero(images + false).tolist()
    ]


def _confusions(mistakes: Array) -> dict[int, list[Mistake]]:
    """Lists what each class is most often taken for, from the pairs of `Grader.mistakes`."""
    confusions: dict[int, list[Mistake]] = defaultdict(list)
    for (label, other), images in Counter(map(tuple, mistakes.tolist())).most_common():
        if len(confusions[label]) < LISTED_MISTAKES:
            confusions[label].append(Mistake(other=other, images=images))
    return confusions
