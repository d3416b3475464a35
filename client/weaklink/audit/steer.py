"""Steer an audited model: choose on the swept images, show on the scored ones, and export."""

from pathlib import Path

import numpy as np

from weaklink.audit.analyses import passes_over
from weaklink.audit.export import check_destination, export_steered
from weaklink.audit.reopen import Reopened
from weaklink.audit.result import Audit
from weaklink.confusion import steering
from weaklink.confusion.dictionary import Class, class_index
from weaklink.confusion.steering import Goal
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.model import log_probabilities
from weaklink.progress import Reporter
from weaklink.record.schema import Channel, Part
from weaklink_proto.tensors import Array

# Multiply-adds for one step of the search, and the most passes worth making in one.
STEP_BUDGET = 1.5e12
MOST_PASSES = 6e4
MOST_IMAGES = 4000
# How many of the best sets are tried against the budget on the scored images at a time.
SHORTLIST = 8


class Tally(Part):
    """The scored images under one variant of the model."""

    accuracy: float
    # Predictions that went from the source class to the target.
    moved: int
    # Per class: how often it is predicted, and the share of its own images that are right.
    predictions: list[int]
    class_accuracy: list[float | None]


class Steering(Part):
    source: int
    target: int
    channels: list[Channel]
    images: int
    in_sample: bool
    before: Tally
    after: Tally
    # With no channel off, and `bias` added to the log-probabilities instead.
    biased: Tally
    bias: dict[int, float]
    exported: Path | None


def steering_goal(audit: Audit, source: Class, target: Class, loss: float) -> Goal:
    goal = Goal(class_index(audit.classes, source), class_index(audit.classes, target))
    if goal.source == goal.target:
        raise InputError("--from and --to are the same class. Give two classes.")
    if not 0 <= loss <= 1:
        raise InputError(f"--max-accuracy-loss is {loss}. Give a fraction of 1, such as 0.05.")
    if not audit.dictionary.channels(before=goal.source, after=goal.target):
        others = [pair.names[1] for pair in audit.dictionary.pairs(before=goal.source)[:3]]
        advice = f"Try {', '.join(map(repr, others))}, or sweep" if others else "Sweep"
        raise InputError(
            f"No channel turned {audit.classes[goal.source]!r} into {audit.classes[goal.target]!r}, "
            f"so there is nothing to steer with. {advice} more images."
        )
    return goal


def steer(
    audit: Audit,
    reopened: Reopened,
    goal: Goal,
    loss: float,
    export: Path | None,
    reporter: Reporter,
) -> Steering:
    data = reopened.data
    model = reopened.data.model
    if export:
        check_destination(export, model)
    swept = reopened.swept
    swept = swept[balanced_order(data.labels[swept["row"]], np.arange(len(swept)), 0)[:MOST_IMAGES]]
    # Other channels may undo side effects, so they follow those that cause the flip.
    candidates = audit.dictionary.channels(before=goal.source, after=goal.target)
    candidates = list(dict.fromkeys(candidates + audit.dictionary.channels()))
    passes = min(STEP_BUDGET / max(model.description.cost, 1), MOST_PASSES)
    with reporter.task("Choosing channels", None) as advance:
        attempts = steering.search(
            passes_over(model, data, swept, 0, advance), goal, candidates, loss, passes
        )
        scored = reopened.scored
        inputs = data.inputs.subset(scored["row"].tolist())
        labels = data.labels[scored["row"]]
        before = scored["prediction"]
        # The budget must hold on the scored images too. Turning nothing off always keeps it.
        channels, after = next(
            (attempt.channels, predictions)
            for start in range(0, len(attempts), SHORTLIST)
            for some in [attempts[start : start + SHORTLIST]]
            for attempt, predictions in zip(
                some, model.classify(inputs, [x.channels for x in some]), strict=True
            )
            if np.mean(before == labels) - np.mean(predictions == labels) <= loss + 1e-12
            or not attempt.channels
        )
        logs = log_probabilities(model.predict(inputs), model.description.probabilities)
    bias = steering.plain_bias(logs, labels, goal, int(goal.moved(before, after).sum()))
    if export and not channels:
        raise InputError(
            "No channel moves a prediction within that budget, so nothing was exported. "
            "Raise --max-accuracy-loss."
        )
    if export:
        export_steered(model, channels, export, inputs)

    def tally(predictions: Array) -> Tally:
        right, total = (
            np.bincount(x, minlength=model.classes) for x in (labels[predictions == labels], labels)
        )
        return Tally(
            accuracy=float(np.mean(predictions == labels)),
            moved=int(goal.moved(before, predictions).sum()),
            predictions=np.bincount(predictions, minlength=model.classes).tolist(),
            class_accuracy=[
                r / n if n else None for r, n in zip(right.tolist(), total.tolist(), strict=True)
            ],
        )

    return Steering(
        source=goal.source,
        target=goal.target,
        channels=list(channels),
        images=len(labels),
        in_sample=audit.summary.in_sample,
        before=tally(before),
        after=tally(after),
        biased=tally((logs + bias).argmax(axis=1)),
        bias={index: float(bias[index]) for index in np.flatnonzero(bias).tolist()},
        exported=export,
    )
