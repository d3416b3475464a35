"""The rules that set a least value for what a task's users measure: mAP, mean IoU or mean F1."""

import math

import numpy as np

from weaklink.errors import InputError
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK, StratifiedShare
from weaklink.gate.clean_evidence import CleanEvidence
from weaklink.gate.findings import Check, Finding, Outcome, Shortfall
from weaklink.gate.limits import coverage, require_labels
from weaklink.records.upgrade import AUDIT_AGAIN
from weaklink.tasks import TASKS
from weaklink.tasks.estimates import Estimate, estimate

# The task that each of these rules is for.
METRIC_RULES = {task.changes.least_rule: task for task in TASKS.values() if task.words.metric}


def least_metric(model: CleanEvidence, rule: str, least: float) -> Finding:
    task = model.task
    if rule != task.changes.least_rule:
        raise InputError(
            f"The rule {rule} is for a {METRIC_RULES[rule].words.model}, and this "
            f"{model.terms.record} is of a {task.words.model}. Use {task.changes.least_rule}."
        )
    require_labels(model, rule)
    check = Check(rule, f"Minimum {model.grader.measure_name}")
    return check.lowest(_result(way, least) for way in model.ways)


def _result(way: CleanEvidence, least: float) -> tuple[float, Outcome, str]:
    """Gives the figure in one way of running the model, the outcome, and words for both."""
    images = way.evaluated
    wanted = way.grader.measure_name
    measured = way.measure(images)
    name = wanted if measured else way.grader.metric_name
    if measured:
        figure = estimate(*measured)
    elif len(images) < len(way.images):
        detail = f"This audit does not hold the {name} of its held-out data. {AUDIT_AGAIN}"
        return 0, "undecided", detail
    else:
        holders = int(np.count_nonzero(images.column("weight")))
        figure = None if way.recorded_metric is None else Estimate(way.recorded_metric, 0, holders)
    if figure is None:
        detail = f"The labels hold no {way.task.words.target}, so there is no {name}."
        return 0, "undecided", f"{detail} {way.terms.verb} images that have some."

    seen = coverage(len(images), images.total)
    detail = f"{way.opening}The {name} is {figure.value:.2%} {seen}; the least is {least:.2%}."
    outcome = _at_least(figure, len(images) / images.total, least)
    # mAP at 0.5 is never the lower, so it can fail the rule and cannot pass it.
    if name != wanted and outcome != "failed":
        outcome = "undecided"
        detail += f" This audit does not hold the {wanted}. {AUDIT_AGAIN}"
    return figure.value, outcome, detail


def _at_least(figure: Estimate, covered: float, least: float) -> Outcome:
    """Judges a figure as a share of the images that hold a target, or of fewer if it varies more.

    `covered` is the part of the data that was predicted.
    """
    value = figure.value
    if covered == 1 and figure.images >= ENOUGH_IMAGES:
        return "passed" if value >= least - SLACK else "failed"
    as_precise = value * (1 - value) / max(figure.standard_error**2, SLACK)
    seen = max(min(int(as_precise), figure.images), 1) if 0 < value < 1 else figure.images
    sizes = np.array([math.ceil(seen / covered)])
    wrong = StratifiedShare(sizes, np.array([seen]), np.array([(1 - value) * seen]))
    outcome = wrong.at_most(1 - least)
    if not isinstance(outcome, Shortfall):
        return outcome
    most = (figure.images / covered if outcome.in_the_data else ENOUGH_IMAGES) - figure.images
    more = max(round(min(outcome.images * figure.images / seen, most)), 1)
    return Shortfall(more, outcome.in_the_data)
