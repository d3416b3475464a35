"""Steer an audited model: choose on the swept images, show on the scored ones, and export."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.dictionary import Dictionary
from weaklink.audit.confusion.evaluator import ChannelSets
from weaklink.audit.record import AuditRecord
from weaklink.audit.reopen import Reopened, reopen
from weaklink.audit.schema import AuditSummary
from weaklink.data.labels.lookup import Class, class_index
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.remote.inputs import Inputs
from weaklink.remote.transport import Transport
from weaklink.statistics import log_probabilities
from weaklink.steering.export import check_destination, export_steered
from weaklink.steering.options import SteeringOptions
from weaklink.steering.schema import Steering, Tally
from weaklink.steering.search import Attempt, Goal, SweptImages, plain_bias, search

# Multiply-adds for one step of the search, and the most passes worth making in one.
STEP_BUDGET = 1.5e12
MOST_PASSES = 6e4
MOST_IMAGES = 4000
# How many of the best sets are tried against the budget on the scored images at a time.
SHORTLIST = 8


@dataclass(frozen=True)
class ScoredImages:
    inputs: Inputs
    labels: Array
    # The untouched model's predictions.
    before: Array


def run_steering(
    transport: Transport,
    record: AuditRecord,
    folder: Path | None,
    source: Class,
    target: Class,
    options: SteeringOptions,
    reporter: Reporter,
) -> Steering:
    require_steerable(record.summary)
    dictionary = Dictionary(record)
    goal = _goal(dictionary, record.summary.classes, source, target)
    reopened = reopen(
        transport, record, folder, reporter, options.model, options.data, options.holdout
    )
    data = reopened.data
    model = data.model
    if options.export:
        check_destination(options.export, model)
    rows = reopened.scored["row"]
    scored = ScoredImages(
        data.inputs.subset(rows.tolist()), data.labels[rows], reopened.scored["prediction"]
    )

    with reporter.task("Choosing channels", None) as advance:
        attempts = _search_swept(reopened, dictionary, goal, options.max_accuracy_loss, advance)
        channels, after = _best_within_budget(model, attempts, scored, options.max_accuracy_loss)
        logs = log_probabilities(model.predict(scored.inputs), model.info.probabilities)
    bias = plain_bias(logs, scored.labels, goal, int(goal.moved(scored.before, after).sum()))

    if options.export:
        if not channels:
            raise InputError(
                "No channel moves a prediction within that budget, so nothing was exported. "
                "Raise --max-accuracy-loss."
            )
        export_steered(model, channels, options.export, scored.inputs)
    return Steering(
        source=goal.source,
        target=goal.target,
        channels=list(channels),
        images=len(rows),
        in_sample=record.summary.in_sample,
        before=_tally(scored, scored.before, goal, model.classes),
        after=_tally(scored, after, goal, model.classes),
        biased=_tally(scored, (logs + bias).argmax(axis=1), goal, model.classes),
        bias={index: float(bias[index]) for index in np.flatnonzero(bias).tolist()},
        exported=options.export,
    )


def require_steerable(summary: AuditSummary) -> None:
    if summary.task != "classify":
        raise InputError(
            f"`steer` moves a classifier's predictions, and this audit is of a {summary.words.model}. "
            "Its report shows which channels flip which classes."
        )
    if not summary.labelled:
        raise InputError(
            "`steer` keeps within a loss of accuracy, which takes labels. Audit labelled images."
        )


def _goal(dictionary: Dictionary, names: list[str], source: Class, target: Class) -> Goal:
    goal = Goal(class_index(names, source), class_index(names, target))
    if goal.source == goal.target:
        raise InputError("--from and --to are the same class. Give two classes.")
    if not dictionary.channels(before=goal.source, after=goal.target):
        others = [pair.names[1] for pair in dictionary.pairs(before=goal.source)[:3]]
        advice = f"Try {', '.join(map(repr, others))}, or sweep" if others else "Sweep"
        raise InputError(
            f"No channel turned {names[goal.source]!r} into {names[goal.target]!r}, "
            f"so there is nothing to steer with. {advice} more images."
        )
    return goal


def _search_swept(
    reopened: Reopened,
    dictionary: Dictionary,
    goal: Goal,
    loss: float,
    advance: Callable[[int], None],
) -> list[Attempt]:
    data = reopened.data
    labels = data.labels[reopened.swept["row"]]
    swept = reopened.swept[balanced_order(labels, np.arange(len(labels)), seed=0)[:MOST_IMAGES]]
    # Other channels may undo side effects, so they follow those that cause the flip.
    causes = dictionary.channels(before=goal.source, after=goal.target)
    candidates = list(dict.fromkeys(causes + dictionary.channels()))
    passes = min(STEP_BUDGET / max(data.model.info.cost, 1), MOST_PASSES)
    swept = swept[balanced_order(swept["label"], np.arange(len(swept)), seed=0)]

    def classify(sets: ChannelSets, images: Array) -> Array:
        return data.model.classify(data.inputs.subset(swept["row"][images].tolist()), sets, advance)

    return search(
        SweptImages(swept["label"], swept["prediction"], classify), goal, candidates, loss, passes
    )


def _best_within_budget(
    model: Model, attempts: list[Attempt], scored: ScoredImages, loss: float
) -> tuple[tuple[Channel, ...], Array]:
    """The first attempt whose loss holds on the scored images too, and its predictions there."""
    clean = np.mean(scored.before == scored.labels)
    for start in range(0, len(attempts), SHORTLIST):
        sets = [attempt.channels for attempt in attempts[start : start + SHORTLIST]]
        for channels, predictions in zip(sets, model.classify(scored.inputs, sets), strict=True):
            if not channels or clean - np.mean(predictions == scored.labels) <= loss + 1e-12:
                return channels, predictions
    raise AssertionError("Turning nothing off is always among the attempts.")


def _tally(scored: ScoredImages, predictions: Array, goal: Goal, classes: int) -> Tally:
    is_right = predictions == scored.labels
    right = np.bincount(scored.labels[is_right], minlength=classes).tolist()
    sizes = np.bincount(scored.labels, minlength=classes).tolist()
    return Tally(
        accuracy=float(np.mean(is_right)),
        moved=int(goal.moved(scored.before, predictions).sum()),
        predictions=np.bincount(predictions, minlength=classes).tolist(),
        class_accuracy=[
            count / size if size else None for count, size in zip(right, sizes, strict=True)
        ],
    )
