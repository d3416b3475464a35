"""Settle the preprocessing and the class order by predicting a sample, or say why not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.data import evidence
from weaklink.data.dataset import Dataset
from weaklink.data.inputs import fitted
from weaklink.data.pixels import Frame
from weaklink.data.preprocessing import normalise
from weaklink.errors import InputError, listed
from weaklink.model import Model, as_inputs, log_probabilities
from weaklink.progress import Reporter
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import Array

ROUND = 32
MOST_IMAGES = 512
# Multiply-adds to spend on each candidate, beyond the first two rounds.
BUDGET = 2e11
# Accuracy above which the user's own choice needs no rival, and the gap that earns a warning.
GOOD, FAR_BELOW = 0.85, 0.1


@dataclass(frozen=True)
class Reading:
    """One way to take the labels: a class index for every image."""

    labels: Array
    names: list[str]
    how: str
    guessed: bool = False
    # Class indices in an array are taken at their word.
    trusted: bool = False


class Candidate:
    """One preprocessing, with its predictions so far."""

    def __init__(self, how: Preprocessing | None, classes: int) -> None:
        self.how, self.name = how, how.name if how else "none"
        self.logs: Array = np.empty((0, classes), np.float32)

    @property
    def predictions(self) -> Array:
        return np.asarray(self.logs.argmax(axis=1))

    def right(self, labels: Array) -> Array:
        return np.asarray(self.predictions == labels[: len(self.logs)])

    def loss(self, labels: Array) -> float:
        own = self.logs[np.arange(len(self.logs)), labels[: len(self.logs)]]
        return float(-np.maximum(own, -16).mean())


class Calibration:
    def __init__(
        self, model: Model, dataset: Dataset, frame: Frame, order: Array, reporter: Reporter
    ) -> None:
        """`order` lists the images that may be used, balanced by class."""
        self._model, self._dataset, self._frame, self._reporter = model, dataset, frame, reporter
        affordable = int(BUDGET / max(model.description.cost, 1))
        self._rows = order[: np.clip(affordable, 2 * ROUND, MOST_IMAGES)]

    def run(
        self,
        options: Sequence[Preprocessing | None],
        readings: Sequence[Reading],
        chosen: bool,
        trust: bool,
    ) -> tuple[Preprocessing | None, Reading]:
        """`chosen` says that the first option is the user's own."""
        if options[0] is None and readings[0].trusted:
            return None, readings[0]
        candidates = [Candidate(how, self._model.classes) for how in options]
        alive = self._race(candidates, [x.labels[self._rows] for x in readings], chosen)
        best = max(alive, key=lambda c: max(c.right(x.labels[self._rows]).sum() for x in readings))
        readings = sorted(readings, key=lambda x: -best.right(x.labels[self._rows]).sum())
        reading, labels = readings[0], readings[0].labels[self._rows]
        winner = candidates[0] if chosen or len(options) == 1 else self._pick(alive, labels)
        guessed = reading.guessed or not (chosen or len(options) == 1)
        self._check_labels(winner, candidates, readings, guessed, trust)
        if chosen:
            self._warn_if_beaten(winner, candidates[1:], labels)
        elif len(options) > 1:
            self._announce(winner, candidates, alive, labels)
        return winner.how, reading

    def _race(
        self, candidates: list[Candidate], labels: list[Array], chosen: bool
    ) -> list[Candidate]:
        """Predict in rounds, dropping what is clearly worse. Returns those that stayed."""

        def right(candidate: Candidate) -> Array:
            return max((candidate.right(x) for x in labels), key=np.count_nonzero)

        alive, done = candidates, 0
        with self._reporter.task("Checking labels and preprocessing", len(self._rows)) as advance:
            while len(rows := self._rows[done : max(ROUND, 2 * done)][: 4 * ROUND]):
                if chosen and not done:
                    self._predict(alive[:1], rows)
                    alive = alive[:1] if right(alive[0]).mean() >= GOOD else alive
                self._predict([x for x in alive if len(x.logs) == done], rows)
                done += len(rows)
                advance(len(rows))
                if chosen:
                    bar = right(alive[0]).mean() + FAR_BELOW
                    alive = [alive[0], *(x for x in alive[1:] if right(x).mean() >= bar)]
                else:
                    # zscore must win clearly, so it alone does not put others out.
                    leader = max(
                        (right(x) for x in alive if x.name != "zscore"), key=np.count_nonzero
                    )
                    alive = [
                        x for x in alive if evidence.p_better(leader, right(x)) > evidence.STRONG
                    ]
        return alive

    def _predict(self, candidates: list[Candidate], rows: Array) -> None:
        pixels: list[Array] = []
        for candidate in candidates:
            if (how := candidate.how) is None:
                x = [
                    np.asarray(self._dataset.item(row)).reshape(self._frame.shape)
                    for row in rows.tolist()
                ]
            else:
                pixels = pixels or [
                    fitted(self._dataset, row, self._frame, how) for row in rows.tolist()
                ]
                x = [normalise(image, how, self._frame) for image in pixels]
            inputs = replace(as_inputs(np.stack(x)), name=lambda row: self._dataset.ids[rows[row]])
            try:
                scores = self._model.predict(inputs)
            except InputError as error:
                # Values far out of range can overflow. That only rules this preset out.
                if "not finite" not in str(error) or len(candidates) == 1:
                    raise
                scores = np.zeros((len(rows), self._model.classes))
            logs = log_probabilities(scores, self._model.description.probabilities)
            candidate.logs = np.concatenate([candidate.logs, logs.astype(np.float32)])

    def _pick(self, alive: list[Candidate], labels: Array) -> Candidate:
        fixed = [x for x in alive if x.name != "zscore"]
        leader = max(fixed, key=lambda x: x.right(labels).sum()).right(labels)
        for candidate in alive:
            if candidate not in fixed and evidence.p_better(candidate.right(labels), leader) < 0.01:
                return candidate
        tied = [x for x in fixed if evidence.p_better(leader, x.right(labels)) > 0.025]
        return min(tied, key=lambda x: x.loss(labels))

    def _announce(
        self, winner: Candidate, candidates: list[Candidate], alive: list[Candidate], labels: Array
    ) -> None:
        right = winner.right(labels)
        others = sorted(
            (x for x in candidates if x is not winner), key=lambda x: -x.right(labels).mean()
        )
        tied = [
            x for x in others if x in alive and evidence.p_better(right, x.right(labels)) > 0.025
        ]
        text = f"Preprocessing: {winner.name} won, with {right.mean():.0%} right on {len(right)} images"
        if tied:
            ties = listed(
                f"{x.name} ({x.right(labels).mean():.0%}, {x.loss(labels):.2f})" for x in tied
            )
            text += (
                f" and a log-loss of {winner.loss(labels):.2f}. Within sampling error of it: "
                f"{ties}. If you know the right one, pass --preprocess."
            )
        else:
            second = others[0].right(labels)
            lead = 100 * (right[: len(second)].mean() - second.mean())
            text += f", {lead:.0f} points ahead of {others[0].name}."
        self._reporter.note(text)

    def _warn_if_beaten(self, own: Candidate, rivals: list[Candidate], labels: Array) -> None:
        right = own.right(labels)
        finished = [x for x in rivals if len(x.logs) == len(right)]
        if finished:
            # On a tie the earlier preset is named, and zscore is last.
            rival = max(finished, key=lambda x: x.right(labels).sum())
            better = rival.right(labels)
            if (
                better.mean() - right.mean() >= FAR_BELOW
                and evidence.p_better(better, right) < 0.01
            ):
                self._reporter.warn(
                    f"Your preprocessing ({own.name}) gets {right.mean():.0%} of {len(right)} images "
                    f"right, and {rival.name} gets {better.mean():.0%}. "
                    f"Check it, or pass --preprocess {rival.name}."
                )

    def _check_labels(
        self,
        winner: Candidate,
        candidates: list[Candidate],
        readings: list[Reading],
        guessed: bool,
        trust: bool,
    ) -> None:
        reading, labels, classes = readings[0], readings[0].labels[self._rows], self._model.classes
        right = winner.right(labels)
        useless = evidence.near_chance(labels, winner.predictions, classes)
        # With wrong labels, the right preprocessing need not have won.
        witnesses = [winner, *candidates] if useless else [winner]
        faults = (
            evidence.mislabelling(labels[: len(x.logs)], x.predictions, reading.names)
            for x in witnesses
            if len(x.logs)
        )
        advice = "List the model's class names, in the order of its outputs, in a --classes file"
        if fault := next(filter(None, faults), ""):
            if not (trust or (reading.trusted and not (useless and guessed))):
                raise InputError(
                    f"Classes: {reading.how}. {fault}. {advice}. Pass "
                    "--trust-labels only if the model really confuses those classes."
                )
            self._reporter.warn(f"{fault}.")
        elif useless and guessed and not trust:
            level = evidence.chance(labels, winner.predictions, classes)
            tried = f"--preprocess {winner.name}" if winner.how else "these inputs"
            raise InputError(
                f"With {tried} and classes {reading.how}, the model gets {right.mean():.0%} of "
                f"{len(right)} images right, and chance is {level:.0%}. Check that the images are "
                f"this model's, and give --preprocess. {advice}. To go on regardless, pass --trust-labels."
            )
        for other in readings[1:2]:
            open_question = not (trust or np.array_equal(other.labels, reading.labels))
            if (
                open_question
                and evidence.p_better(right, winner.right(other.labels[self._rows])) > 0.07
            ):
                raise InputError(
                    f"The predictions on {len(right)} images cannot tell two class orders apart: "
                    f"{reading.how}, or {other.how}. {advice}."
                )
