"""Compare candidates for the preprocessing by how well the model predicts the labels under each.

Two measures are used, both paired by image. McNemar's test compares accuracy. The log-loss is far
more sensitive: the difference of its sums, in nats, is the logarithm of how much likelier the
labels are under one candidate. Each candidate gets its best temperature first, so that mere
confidence wins nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.data.images.reader import ImageReader
from weaklink.data.labels import agreement
from weaklink.errors import NotFiniteError
from weaklink.inputs import as_inputs
from weaklink.model import Model
from weaklink.remote.transport import overlapped
from weaklink.statistics import log_probabilities, p_better
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust

TEMPERATURES = np.geomspace(1 / 4, 4, 9)
# The share of labels that are taken to be noise, so that one wrong label decides nothing.
LABEL_NOISE = 0.01
# In nats: a lead that counts, and how far a less likely candidate may trail and still be tied.
CLEAR_LEAD = 6
CLOSE_BEHIND = 3
BLOCK = 16
WITNESSES = 3


@dataclass
class Predictions:
    """A candidate, with its predictions on the first images of the race."""

    candidate: Candidate
    predictions: Array = field(default_factory=lambda: np.empty(0, int))
    # [class orders, temperatures, images]
    losses: list[Array] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    """A candidate's record under the class order that suits it best."""

    candidate: Candidate
    right: Array
    losses: Array
    # The share of the labels that it gets right, and that a model which ignores the images would.
    accuracy: float
    chance: float

    @property
    def loss(self) -> float:
        return float(self.losses.sum())


class Race(ABC):
    # The images that it may use, in their order.
    rows: Array

    @property
    @abstractmethod
    def candidates(self) -> list[Candidate]:
        """All that have run."""

    @abstractmethod
    def run(self, candidates: Sequence[Candidate], images: int) -> list[Score]:
        """Predict the first `images` under each candidate, where that is not done yet."""


class ClassRace(Race):
    def __init__(
        self, model: Model, reader: ImageReader, rows: Array, labellings: Sequence[Array]
    ) -> None:
        """`labellings` has the class of every image of the data, under each possible class order."""
        self.rows = rows
        self.by_candidate: dict[Candidate, Predictions] = {}
        self._model = model
        self._reader = reader
        self._labels = np.stack([labels[rows] for labels in labellings])

    @property
    def candidates(self) -> list[Candidate]:
        return list(self.by_candidate)

    def run(self, candidates: Sequence[Candidate], images: int) -> list[Score]:
        running = [
            self.by_candidate.setdefault(x, Predictions(x)) for x in dict.fromkeys(candidates)
        ]
        images = min(images, len(self.rows))
        for start in range(0, images, BLOCK):
            behind = [x for x in running if len(x.predictions) == start]
            self._predict(behind, range(start, min(start + BLOCK, len(self.rows))))
        return [self._result(predicted, images) for predicted in running]

    def _predict(self, behind: list[Predictions], places: range) -> None:
        rows = self.rows[places].tolist()
        if wanted := next(filter(None, (x.candidate.preprocessing for x in behind)), None):
            # Decode each image now, or two of the calls would both do it.
            for row in rows:
                self._reader.fitted(row, wanted)

        def predict(candidate: Candidate) -> Array:
            batch = self._reader.inputs(candidate.preprocessing).read(rows)
            return self._log_probabilities(batch, rows, may_overflow=len(self.by_candidate) > 1)

        results = overlapped(self._model.transport, predict, [x.candidate for x in behind])
        for predicted, logs in zip(behind, results, strict=True):
            predicted.predictions = np.concatenate([predicted.predictions, logs.argmax(axis=1)])
            predicted.losses.append(_losses(logs, self._labels[:, places]))

    def _log_probabilities(self, batch: Array, rows: list[int], may_overflow: bool) -> Array:
        inputs = replace(as_inputs(batch), name=lambda at: self._reader.dataset.ids[rows[at]])
        try:
            scores = self._model.predict(inputs)
        except NotFiniteError:
            # Values far out of range can overflow. That only rules this candidate out.
            if not may_overflow:
                raise
            scores = np.ones((len(rows), self._model.classes))
        return log_probabilities(scores, self._model.info.probabilities)

    def _result(self, predicted: Predictions, images: int) -> Score:
        right = predicted.predictions[:images] == self._labels[:, :images]
        order = int(right.sum(axis=1).argmax())
        losses = np.concatenate(predicted.losses, axis=-1)[order, :, :images]
        best_losses = losses[losses.sum(axis=1).argmin()]
        accuracy = float(right[order].mean())
        return Score(
            predicted.candidate, right[order], best_losses, accuracy, 1 / self._model.classes
        )

    def witnesses(self, labels: Array) -> list[Array]:
        """Predictions under the candidates that best tell the classes apart, by whatever names.

        With wrong labels, the right preprocessing need not have won the race.
        """
        self.run(self.candidates, 2 * BLOCK)
        labels = labels[self.rows[: 2 * BLOCK]]
        ranked = sorted(
            self.by_candidate.values(),
            key=lambda x: -agreement.grouping(labels, x.predictions[: len(labels)]),
        )[:WITNESSES]
        self.run([x.candidate for x in ranked], len(self.rows))
        return [x.predictions for x in ranked]


def _losses(logs: Array, labels: Array) -> Array:
    """From logs [images, classes] and labels [orders, images]: [orders, temperatures, images]."""
    images, classes = logs.shape
    tempered = np.stack([special.softmax(logs / t, axis=1) for t in TEMPERATURES])
    own = tempered[:, np.arange(images), labels].swapaxes(0, 1)
    return np.asarray(-np.log((1 - LABEL_NOISE) * own + LABEL_NOISE / classes))


def differences(first: Candidate, second: Candidate) -> list[tuple[Choice, Choice]]:
    return [(a, b) for a, b in zip(first.choices, second.choices, strict=True) if a != b]


def _trust_levels(first: Score, second: Score) -> tuple[Trust, Trust]:
    """The first's weakest, and the second's strongest, where they differ."""
    pairs = differences(first.candidate, second.candidate)
    return max(a.trust for a, _ in pairs), min(b.trust for _, b in pairs)


def beats(first: Score, second: Score) -> bool:
    """It takes more to beat a candidate that is more trusted."""
    if first.candidate == second.candidate:
        return False
    own, other = _trust_levels(first, second)
    if own == Trust.RARE:
        return p_better(first.right, second.right) < 0.005
    if other <= Trust.DECLARED < own:
        most_p = 0.01
        least_t = 3.3
    elif own > other:
        most_p = 0.01
        least_t = 2.5
    else:
        most_p = 0.025
        least_t = 1.65
    gains = second.losses - first.losses
    standard_error = gains.std() * np.sqrt(len(gains))
    likelier = gains.sum() > max(CLEAR_LEAD, least_t * standard_error)
    return bool(likelier or (p_better(first.right, second.right) < most_p and gains.sum() > 0))


def favourite(results: Sequence[Score]) -> Score:
    """The most trusted candidate that no other beats. Among equals, the likeliest."""

    def rank(result: Score) -> tuple[bool, int, float]:
        levels = [max(choice.trust, Trust.DECLARED) for choice in result.candidate.choices]
        return Trust.RARE in levels, sum(levels), round(result.loss, 6)

    ranked = sorted(results, key=rank)
    unbeaten = (x for x in ranked if not any(beats(other, x) for other in results))
    return next(unbeaten, min(ranked, key=lambda x: x.loss))


def is_tied(best: Score, other: Score) -> bool:
    """Whether neither the labels nor the model's file rule the other out."""
    if other.candidate == best.candidate or beats(best, other):
        return False
    if best.candidate.preprocessing is None and other.right.sum() < best.right.sum():
        return False  # Float arrays are taken as they are, unless something does as well.
    own, trusted = _trust_levels(other, best)
    behind = other.loss - best.loss
    if own == Trust.RARE:
        return False
    if trusted <= Trust.DECLARED < own:
        return own == Trust.USUAL and -behind > CLEAR_LEAD
    return own <= trusted or behind < CLOSE_BEHIND


def may_yet_win(best: Score, other: Score) -> bool:
    """Whether more images could make the other the winner, or leave it tied."""
    if other.loss <= best.loss or other.right.sum() > best.right.sum():
        return True
    own, trusted = _trust_levels(other, best)
    gains = other.losses - best.losses
    standard_error = gains.std() * np.sqrt(len(gains))
    if own == Trust.RARE:
        return False
    if trusted <= Trust.DECLARED < own:
        return bool(gains.sum() < standard_error)
    return bool(gains.sum() < max(2 * CLEAR_LEAD, 3 * standard_error))
