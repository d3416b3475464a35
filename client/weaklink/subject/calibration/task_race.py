"""Settle the preprocessing of a detector, a segmenter or a multi-label model by its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.decisions import Decisions
from weaklink.errors import InputError, NotFiniteError
from weaklink.progress import Reporter
from weaklink.subject.calibration import race
from weaklink.subject.calibration.candidates import Candidate, Trust, as_options
from weaklink.subject.calibration.race import Race, Score
from weaklink.subject.calibration.settle import Calibration, race_rows
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.grading import Grading
from weaklink.subject.label_checks import ADVICE
from weaklink.tasks.labels.truth import GroundTruth

# Each image holds many labels, so fewer are needed than for a classifier.
FEWEST_IMAGES = 32
# The loss of an image on which a candidate overflows.
OVERFLOW_LOSS = 1e4
# The share of its lead over chance that a model must have, for its labels to choose its preprocessing.
LEAST_LEAD = 0.05


@dataclass(frozen=True)
class _Image:
    """One image under one candidate. The lists have a value for each way to take the labels."""

    # Each has a value for each recalibration of the scores or, after an overflow, one for all.
    losses: list[Array]
    credits: list[float]
    weight: float
    chance: float


class TaskRace(Race):
    def __init__(self, data: Survey, answers: Sequence[GroundTruth]) -> None:
        self.rows = race_rows(data, FEWEST_IMAGES)
        self._data = data
        self._answers = answers
        self._images: dict[Candidate, list[_Image]] = {}

    @property
    def candidates(self) -> list[Candidate]:
        return list(self._images)

    def decisions(self, candidate: Candidate, rows: Sequence[int]) -> list[Decisions]:
        """With boxes in fractions of the images."""
        data = self._data
        grading = Grading.of(data, self._answers[0], candidate.preprocessing)
        inputs = data.reader.inputs(candidate.preprocessing).subset(rows)
        found = [
            own for batch in remote.decide(data.model, inputs, with_weak=True) for own in batch
        ]
        return list(map(grading.in_image, rows, found))

    def run(self, candidates: Sequence[Candidate], images: int) -> list[Score]:
        candidates = list(dict.fromkeys(candidates))
        for candidate in candidates:
            self._images.setdefault(candidate, [])
        for candidate in candidates:
            done = self._images[candidate]
            if rows := self.rows[len(done) : images].tolist():
                done += self._graded(candidate, rows)
        return [
            self._score(candidate, self._images[candidate][:images]) for candidate in candidates
        ]

    def _graded(self, candidate: Candidate, rows: list[int]) -> list[_Image]:
        grader = Grading.of(self._data, None, None).grader
        try:
            decisions = self.decisions(candidate, rows)
        except NotFiniteError:
            # Values far out of range can overflow. That only rules this candidate out.
            if len(self._images) == 1:
                raise
            ways = len(self._answers)
            return [_Image([np.array([OVERFLOW_LOSS])] * ways, [0.0] * ways, 1, 0)] * len(rows)
        images = []
        for row, found in zip(rows, decisions, strict=True):
            labels = [answers.of(row, candidate.preprocessing) for answers in self._answers]
            cases = [grader.cases(found, own) for own in labels]
            losses = [grader.losses(found, own) for own in labels]
            credits = list(map(grader.credit, cases))
            images.append(_Image(losses, credits, grader.weight(cases[0]), grader.chance(cases[0])))
        return images

    def _score(self, candidate: Candidate, images: list[_Image]) -> Score:
        # [images, ways, recalibrations], and then each way with its best recalibration.
        losses = np.array(np.broadcast_arrays(*(np.array(image.losses) for image in images)))
        losses = losses[:, np.arange(losses.shape[1]), losses.sum(axis=0).argmin(axis=1)]
        credits = np.array([image.credits for image in images])
        way = np.lexsort((-credits.sum(axis=0), losses.sum(axis=0)))[0]
        weights = np.array([image.weight for image in images]) + 1e-9
        accuracy = float(np.average(credits[:, way], weights=weights))
        chance = float(np.average([image.chance for image in images], weights=weights))
        return Score(candidate, credits[:, way] > 0.5, losses[:, way], accuracy, chance)


class TaskCalibration(Calibration[GroundTruth]):
    def __init__(
        self, data: Survey, answers: Sequence[GroundTruth], trust: bool, reporter: Reporter
    ) -> None:
        self._answers = answers
        self._task_race = TaskRace(data, answers)
        super().__init__(data, self._task_race, trust, reporter)

    def _support(self, best: Score) -> str:
        return f"checked against the predictions on {len(best.right)} images"

    def _checked_labels(self, best: Score) -> GroundTruth:
        candidate = best.candidate
        rows = self._task_race.rows.tolist()
        grader = Grading.of(self._data, None, None).grader
        found = self._task_race.decisions(candidate, rows)
        labels = [[way.of(row, candidate.preprocessing) for row in rows] for way in self._answers]
        misfits = [
            way.misfit(grader, found, own) for way, own in zip(self._answers, labels, strict=True)
        ]
        first, *others = np.argsort(misfits, kind="stable").tolist()
        answers = self._answers[int(first)]
        tried = (
            as_options(candidate, False) if candidate.preprocessing else "these inputs as they are"
        )

        if fault := answers.fault(grader, found, labels[first]):
            if not self._trust:
                raise InputError(
                    f"Classes: {answers.description}. {fault}. Check the labels and the preprocessing "
                    f"({tried}). {answers.advice}. To go on regardless, pass --trust-labels."
                )
            self._reporter.warn(f"{fault}.")
        elif best.chance < 1 and best.accuracy - best.chance <= LEAST_LEAD * (1 - best.chance):
            poor = f"With {tried}, the model does no better on {len(rows)} images than one that ignores them."
            is_guessed = candidate.scaling.trust > Trust.DECLARED or candidate.scaling.is_habit
            if is_guessed and not self._trust:
                raise InputError(
                    f"{poor} Nor does it with any other preset. Check the labels, or give the "
                    "scaling of its training with --scale, --mean and --std."
                )
            self._reporter.warn(poor)
        if others and misfits[others[0]] - misfits[first] < race.CLEAR_LEAD and not self._trust:
            raise InputError(
                f"The decisions on {len(rows)} images cannot tell two class orders apart: "
                f"{answers.description}, or {self._answers[others[0]].description}. {ADVICE}."
            )
        return answers
