"""The decisions that can be explained, and what becomes of them: a classifier's, and a detector's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import special

from weaklink import remote
from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.statistics import log_odds, log_probabilities
from weaklink.tasks import task_of
from weaklink.tasks.detect.grader import overlapping

# Of one image, the most confident.
MOST_OBJECTS = 8
# A detector lists nothing below this.
LEAST_SCORE = 1e-3


@dataclass(frozen=True)
class Claim:
    """One decision of the untouched model."""

    row: int
    number: int
    label: int
    # A detector's, in fractions of the input.
    box: tuple[float, float, float, float] | None = None


@dataclass(frozen=True)
class Outcome:
    """A claim, in some run of the model."""

    log_odds: float
    holds: bool
    rival: int
    rival_score: float

    @property
    def score(self) -> float:
        return float(special.expit(self.log_odds))


class Subject(ABC):
    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def claims(self, inputs: Inputs) -> list[list[Claim]]:
        """For each image."""

    @abstractmethod
    def outcomes(
        self, inputs: Inputs, claims: Sequence[Claim], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        """[images, claims]. The images are changed copies of the one that the claims are about."""

    @abstractmethod
    def evidence_target(self, claim: Claim) -> int: ...


class TopClass(Subject):
    def _logs(self, inputs: Inputs, off: Sequence[Channel] = ()) -> Array:
        return log_probabilities(self.model.predict(inputs, off), self.model.info.probabilities)

    def claims(self, inputs: Inputs) -> list[list[Claim]]:
        tops = self._logs(inputs).argmax(axis=1).tolist()
        return [[Claim(row, 0, label)] for row, label in enumerate(tops)]

    def outcomes(
        self, inputs: Inputs, claims: Sequence[Claim], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        def outcome(logs: Array, label: int) -> Outcome:
            rival = int(np.where(np.arange(len(logs)) == label, -np.inf, logs).argmax())
            odds = float(log_odds(logs[None], label)[0])
            return Outcome(odds, bool(logs.argmax() == label), rival, float(np.exp(logs[rival])))

        return [
            [outcome(logs, claim.label) for claim in claims] for logs in self._logs(inputs, off)
        ]

    def evidence_target(self, claim: Claim) -> int:
        return claim.label


class Objects(Subject):
    def claims(self, inputs: Inputs) -> list[list[Claim]]:
        least = np.float32(self.model.info.threshold)
        return [
            [
                Claim(row, number, int(found.classes[number]), tuple(found.boxes[number].tolist()))
                for number in range(np.count_nonzero(found.scores >= least))
            ]
            for row, found in enumerate(self.model.decide(inputs))
        ]

    def outcomes(
        self, inputs: Inputs, claims: Sequence[Claim], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        each = chain.from_iterable(remote.decide(self.model, inputs, off, with_weak=True))
        return [[self._outcome(found, claim) for claim in claims] for found in each]

    def _outcome(self, found: Decisions, claim: Claim) -> Outcome:
        there = overlapping(found.boxes, np.array(claim.box))
        score = found.scores[there & (found.classes == claim.label)].max(initial=LEAST_SCORE)
        rivals = np.flatnonzero(there & (found.classes != claim.label))[:1]
        return Outcome(
            log_odds=float(special.logit(min(score, 1 - 1e-7))),
            holds=bool(score >= self.model.info.candidate_threshold),
            rival=int(found.classes[rivals].max(initial=NOTHING)),
            rival_score=float(found.scores[rivals].max(initial=0)),
        )

    def evidence_target(self, claim: Claim) -> int:
        return claim.number


def subject_for(model: Model) -> Subject:
    return Objects(model) if task_of(model.info).decides_boxes else TopClass(model)
