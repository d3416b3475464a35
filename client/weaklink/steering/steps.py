"""Steer an audited model: choose on the swept images, measure on unseen ones, and export."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion.dictionary import Dictionary
from weaklink.audit.confusion.evaluator import ChannelSets
from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.later_commands import CommandOnAudit
from weaklink.audit.outcomes import of_predictions
from weaklink.audit.record import AuditRecord
from weaklink.data.labels.lookup import Class, class_arguments, class_index
from weaklink.data.split import balanced_order, held_out
from weaklink.errors import FellShortError, InputError
from weaklink.export import (
    check_destination,
    gains_without,
    shipped_logs,
    uploaded_copy,
    with_gains,
    write_export,
)
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Deadline
from weaklink.statistics import cautious_loss, log_probabilities, loss_interval
from weaklink.steering.options import SteeringOptions
from weaklink.steering.outline import outline_of
from weaklink.steering.schema import Steering, Tally
from weaklink.steering.search import Attempt, Goal, SweptImages, plain_bias, search
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.wording import points

# Multiply-adds for one step of the search, and the most passes worth making in one.
STEP_BUDGET = 1.5e12
MOST_PASSES = 6e4
MOST_IMAGES = 4000
# With nothing held out, this share of the swept images is kept from the search.
UNSEEN_SHARE = 0.3
# Of the rest, this share only checks the budget, of so many sets at a time.
CHECKING_SHARE = 0.3
SHORTLIST = 8
# Of a time budget, the share for the search; and the steps that it should have time for.
SEARCH_SHARE = 0.8
STEPS_IN_A_BUDGET = 8


@dataclass(frozen=True)
class ScoredImages:
    inputs: Inputs
    labels: Array
    # The untouched model's predictions.
    before: Array

    @classmethod
    def of(cls, data: Prepared, outcomes: Array) -> "ScoredImages":
        return cls(
            data.inputs.subset(outcomes["row"].tolist()), outcomes["label"], outcomes["prediction"]
        )


class SteerCommand(CommandOnAudit[SteeringOptions, Steering]):
    name = "steer"
    options_type = SteeringOptions
    tasks = ("classify",)

    def between(self, source: Class, target: Class) -> Self:
        """Chooses the class to move predictions from, and the class to move them to."""
        if not self.audit.summary.labelled:
            raise InputError(
                "`steer` keeps within a loss of accuracy, which takes labels. Audit labelled images."
            )
        self._deadline = Deadline(self.options.time_budget)
        self._goal = _goal(
            Dictionary(self.audit.record), self.audit.summary.classes, source, target
        )
        return self

    def run(self, subject: Subject, data: Prepared, options: SteeringOptions) -> Steering:
        record = self.audit.record
        reporter = self.reporter
        deadline = self._deadline
        goal = self._goal
        model = subject.model
        if options.export:
            check_destination(options.export, model.files)
        swept, unseen, dictionary = _split(record, data, self.rows)

        budget = options.max_accuracy_loss
        with reporter.task("Choosing channels", None) as advance:
            best = _search_swept(
                data, swept, dictionary, goal, budget, deadline.share(SEARCH_SHARE), advance
            )
        if deadline.was_reached:
            reporter.note("The time budget cut the search short. More time may move more.")
        fitted = ScoredImages.of(data, swept)
        moved = goal.moved(fitted.before, model.classify(fitted.inputs, [best.channels])[0]).sum()
        bias = plain_bias(_logs(model, fitted.inputs), fitted.labels, goal, int(moved))

        content = with_gains(model, gains_without(model, best.channels))
        # The figures are those of the files in a default session, where a quantized model's can differ.
        scored = ScoredImages.of(data, unseen)
        logs = shipped_logs(model, scored.inputs)
        scored = replace(scored, before=logs.argmax(axis=1))
        with uploaded_copy(model, content) as steered:
            after = shipped_logs(steered, scored.inputs).argmax(axis=1)
        result = Steering(
            spec=subject.spec,
            source=goal.source,
            target=goal.target,
            channels=list(best.channels),
            images=len(unseen),
            before=_tally(scored, scored.before, goal, model.classes),
            after=_tally(scored, after, goal, model.classes),
            loss_interval=loss_interval(scored.before == scored.labels, after == scored.labels),
            biased=_tally(scored, (logs + bias).argmax(axis=1), goal, model.classes),
            bias={index: float(bias[index]) for index in np.flatnonzero(bias).tolist()},
            exported=options.export,
        )
        if options.export:
            _require_achievement(result, budget)
            write_export(options.export, content)
        return result.with_outline(outline_of(result, record.summary))


def _logs(model: Model, inputs: Inputs) -> Array:
    return log_probabilities(model.predict(inputs), model.info.probabilities)


def _split(record: AuditRecord, data: Prepared, rows: Array) -> tuple[Array, Array, Dictionary]:
    """The OUTCOMEs to choose on; those that no choice sees; and the dictionary of the first."""
    predictions = record.images["prediction"].to_numpy()
    found = of_predictions(rows, predictions, data.labels, len(data.names))
    is_swept = record.images["split"].to_numpy() == "swept"
    swept = found[is_swept]
    unseen = found[~is_swept]
    if record.summary.in_sample:
        is_unseen = held_out(swept["label"], UNSEEN_SHARE, seed=0)
        names = swept_images(record)["image"].filter(~is_unseen)
        record = replace(record, flips=record.flips.filter(np.isin(record.flips["image"], names)))
        swept, unseen = swept[~is_unseen], swept[is_unseen]
    order = balanced_order(swept["label"], np.arange(len(swept)), seed=0)
    return swept[order[:MOST_IMAGES]], unseen, Dictionary(record)


def _require_achievement(result: Steering, budget: float) -> None:
    if not result.channels:
        raise FellShortError(
            "No channel moves a prediction within that budget, so nothing was exported. "
            "Raise --max-accuracy-loss."
        )
    if not result.after.moved:
        raise FellShortError(
            f"On images that the search did not see, the best channels move none of the "
            f"{result.before.predictions[result.source]} predictions, so nothing was exported. "
            "Sweep more images, or raise --max-accuracy-loss."
        )
    if result.loss_interval[0] > budget:
        raise FellShortError(
            "On images that the search did not see, the best channels cost "
            f"{points(result.before.accuracy - result.after.accuracy)} points of accuracy, which is over "
            "the budget, so nothing was exported. Sweep more images, or raise --max-accuracy-loss."
        )


def _goal(dictionary: Dictionary, names: list[str], source: Class, target: Class) -> Goal:
    goal = Goal(class_index(names, source), class_index(names, target))
    if goal.source == goal.target:
        raise InputError("--from and --to are the same class. Give two classes.")
    if not dictionary.channels(before=goal.source, after=goal.target):
        arguments = class_arguments(names)
        others = [arguments[pair.after] for pair in dictionary.pairs(before=goal.source)[:3]]
        advice = f"Try {', '.join(others)}, or sweep" if others else "Sweep"
        raise InputError(
            f"No channel turned {names[goal.source]!r} into {names[goal.target]!r}, "
            f"so there is nothing to steer with. {advice} more images."
        )
    return goal


def _search_swept(
    data: Prepared,
    swept: Array,
    dictionary: Dictionary,
    goal: Goal,
    loss: float,
    deadline: Deadline,
    advance: Callable[[int], None],
) -> Attempt:
    is_checking = held_out(swept["label"], CHECKING_SHARE, seed=1)
    swept, checking = swept[~is_checking], swept[is_checking]
    # Other channels may undo side effects, so they follow those that cause the flip.
    causes = dictionary.channels(before=goal.source, after=goal.target)
    candidates = list(dict.fromkeys(causes + dictionary.channels()))
    passes = min(STEP_BUDGET / max(data.model.info.cost, 1), MOST_PASSES)
    if deadline.is_limited:
        speed = remote.estimate_sweep(data.model, data.inputs.subset(swept["row"].tolist()))
        passes = min(passes, deadline.seconds_left / speed.plain_pass / STEPS_IN_A_BUDGET)

    def classify(sets: ChannelSets, images: Array) -> Array:
        return data.model.classify(data.inputs.subset(swept["row"][images].tolist()), sets, advance)

    images = SweptImages(swept["label"], swept["prediction"], classify)
    attempts = search(images, goal, candidates, loss, passes, deadline)
    return _first_within_budget(data.model, attempts, ScoredImages.of(data, checking), loss)


def _first_within_budget(
    model: Model, attempts: list[Attempt], checking: ScoredImages, loss: float
) -> Attempt:
    """A search overfits its images, so the budget must hold on others too."""
    was_right = checking.before == checking.labels
    for start in range(0, len(attempts), SHORTLIST):
        some = attempts[start : start + SHORTLIST]
        for attempt, answers in zip(
            some, model.classify(checking.inputs, [x.channels for x in some]), strict=True
        ):
            if not attempt.channels or cautious_loss(was_right, answers == checking.labels) <= loss:
                return attempt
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
