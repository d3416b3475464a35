"""Settle the preprocessing and the class order by predicting a sample, or say why not."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from weaklink.arrays import Array
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.statistics import p_better
from weaklink.subject.calibration import race
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust, as_options
from weaklink.subject.calibration.race import Race, Score
from weaklink.subject.calibration.search import FEWEST_IMAGES, FIRST_ROUND, CandidateSearch
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.calibration.trial_sweep import TrialSweep

MOST_IMAGES = 512
# Multiply-adds to spend on each candidate.
BUDGET = 2e11
# Accuracy below which the user's own scaling is compared with the presets, and the gap that counts.
GOOD = 0.85
FAR_BELOW = 0.1
MOST_TRIAL_SWEEPS = 5
# In nats: the lead at which the labels lean towards a candidate, without settling anything.
LEANING = 2
# In standard deviations of the pixels.
NEAR_VALUES = 0.5

Labels = TypeVar("Labels")


@dataclass(frozen=True)
class Calibrated(Generic[Labels]):
    candidate: Candidate
    # For the scaling, the channel order and the geometry: how each is known.
    sources: list[str]
    # The way to take the labels, and how they bear the reading out.
    labels: Labels
    support: str


def in_race_order(dataset: Dataset) -> Array:
    return balanced_order(strata(dataset), np.arange(len(dataset)), seed=0)


def race_rows(data: Survey, fewest: int) -> Array:
    affordable = int(BUDGET / max(data.model.info.cost, 1))
    return in_race_order(data.reader.dataset)[: np.clip(affordable, fewest, MOST_IMAGES)]


class Calibration(ABC, Generic[Labels]):
    def __init__(self, data: Survey, the_race: Race, trust: bool, reporter: Reporter) -> None:
        self._data = data
        self._race = the_race
        self._trust = trust
        self._reporter = reporter

    @abstractmethod
    def _checked_labels(self, best: Score) -> Labels:
        """The way to take the labels. Raises InputError if the predictions show them to be wrong."""

    @abstractmethod
    def _support(self, best: Score) -> str: ...

    def run(self) -> Calibrated[Labels]:
        with self._reporter.task("Checking labels and preprocessing", None) as advance:
            results = CandidateSearch(self._data, self._race, self._trust).run(advance)
            best = race.favourite(results)
            tied = [x for x in results if race.is_tied(best, x)]
            best, tied, by_statistics = self._apply_statistics(best, tied)
            labels = self._checked_labels(best)
            self._refuse_estimate(best)
            self._refuse_open_ties(best, tied)
            self._warn_if_beaten(best)
        sources = [self._source(axis, best, tied, by_statistics) for axis in range(3)]
        return Calibrated(best.candidate, sources, labels, self._support(best))

    def _apply_statistics(self, best: Score, tied: list[Score]) -> tuple[Score, list[Score], bool]:
        """Of tied scalings, keep those that fit the model's first BatchNorm."""
        others = [x for x in tied if x.candidate.scaling != best.candidate.scaling]
        fitting = (
            self._data.fitting_statistics([x.candidate for x in (best, *others)]) if others else []
        )
        scalings = {candidate.scaling for candidate in fitting}
        kept = [x for x in (best, *tied) if x.candidate.scaling in scalings]
        if not kept or len(kept) == 1 + len(tied):
            return best, tied, False
        best = race.favourite(kept)
        return best, [x for x in kept if race.is_tied(best, x)], True

    def _described(self, result: Score) -> str:
        geometries = len(self._data.geometries)
        is_fit_open = geometries > (1 if self._data.model.info.sees_whole_images else 2)
        options = as_options(result.candidate, is_fit_open)
        return f"{options} ({result.accuracy:.0%} right"

    def _refuse_estimate(self, best: Score) -> None:
        """An estimate from these images is near the values of training, and is not the same."""
        if best.candidate.is_estimated:
            raise InputError(
                "The model wants its input standardised by a mean and a deviation that its file "
                "does not state. Give those of its training with --mean and --std. These images' "
                f"own do clearly better than any preset: {self._described(best)} on "
                f"{len(best.right)} images)."
            )

    def _refuse_open_ties(self, best: Score, tied: list[Score]) -> None:
        model = self._data.model
        reader = self._data.reader
        if not (tied and model.layers):
            return
        trial = TrialSweep(model, self._race.rows, len(reader.dataset))
        own = trial.run(reader.inputs(best.candidate.preprocessing))
        differing = []
        for other in sorted(tied, key=lambda x: _nearness(best, x))[:MOST_TRIAL_SWEEPS]:
            findings = trial.run(reader.inputs(other.candidate.preprocessing))
            agree = trial.are_alike if _convention_settles(best, other) else trial.are_same
            if not agree(own, findings):
                differing.append((other, findings))
        if differing:
            listing = "; ".join(
                f"{self._described(result)}, {len(findings.flips):,} flips)"
                for result, findings in [(best, own), *differing]
            )
            raise InputError(
                f"The labels of {len(best.right)} images cannot tell how this model wants its "
                f"input, and a trial sweep of {own.images} finds different things under each way: "
                f"{listing}. Pass the options that match its training, or give more images."
            )

    def _warn_if_beaten(self, own: Score) -> None:
        candidate = own.candidate
        if (
            not self._data.scaling_is_given
            or candidate.preprocessing is None
            or own.accuracy >= GOOD
        ):
            return
        white = {"white": candidate.preprocessing.white}
        rivals = []
        for choice in self._data.choices.presets():
            fields = (choice.fields or {}) | white
            order = str(fields.get("channel_order", candidate.preprocessing.channel_order))
            scaling = Choice(f"the preset {choice.label}", fields, choice.trust)
            ordered = Choice(order, {"channel_order": order}, Trust.USUAL)
            rivals.append(Candidate(scaling, ordered, candidate.geometry))
        early = own.right[:FIRST_ROUND].sum()
        hopeful = [
            x.candidate for x in self._race.run(rivals, FIRST_ROUND) if x.right.sum() >= early
        ]
        bar = self._race.run([candidate], FEWEST_IMAGES)[0].accuracy + FAR_BELOW
        ahead = [x.candidate for x in self._race.run(hopeful, FEWEST_IMAGES) if x.accuracy >= bar]
        for rival in sorted(self._race.run(ahead, len(own.right)), key=lambda x: x.loss)[:1]:
            gap = rival.accuracy - own.accuracy
            if gap >= FAR_BELOW and p_better(rival.right, own.right) < 0.01:
                self._reporter.warn(
                    f"Your preprocessing ({candidate.preprocessing.name}) gets {own.accuracy:.0%} of "
                    f"{len(own.right)} images right, and {as_options(rival.candidate, False)} gets "
                    f"{rival.accuracy:.0%}. Check that yours is the one that you ship."
                )

    def _source(self, axis: int, best: Score, tied: list[Score], by_statistics: bool) -> str:
        choice = best.candidate.choices[axis]
        if choice.source:
            return choice.source
        if axis == 0 and by_statistics:
            return "the labels, and the statistics of the model's first BatchNorm"
        if others := {x.candidate.choices[axis].label for x in tied} - {choice.label}:
            return (
                f"assumed: the labels cannot tell it from {' or '.join(sorted(others))}, and a "
                "trial sweep finds much the same"
            )
        overruled = [
            other
            for candidate in self._race.candidates
            if (other := candidate.choices[axis]).trust == Trust.DECLARED and other != choice
        ]
        against = "".join(
            f", against {x.source} ({x.label})" for x in overruled[:1] if not x.is_habit
        )
        return f"it predicts the labels of {len(best.right)} images best{against}"


def _convention_settles(best: Score, other: Score) -> bool:
    """Whether the more usual of two tied candidates may stand, if their findings are only alike.

    No convention favours one preset over another, and none outweighs labels that lean against it.
    """
    scaling = other.candidate.scaling
    if other.candidate.is_estimated:
        # ImageNet's statistics are nearly those of any photographs.
        return _are_near(best.candidate, other.candidate)
    if scaling != best.candidate.scaling and scaling.trust <= best.candidate.scaling.trust:
        return False
    return best.loss - other.loss < LEANING


def _are_near(first: Candidate, second: Candidate) -> bool:
    """Whether two scalings give about the same values to a dark and a light pixel."""

    def values(candidate: Candidate) -> Array:
        preprocessing = candidate.preprocessing
        assert preprocessing
        return np.asarray(
            (np.array([[64], [192]]) * preprocessing.scale - preprocessing.mean) / preprocessing.std
        )

    return bool(first.preprocessing and np.abs(values(first) - values(second)).max() < NEAR_VALUES)


def _nearness(best: Score, other: Score) -> tuple[bool, int, float]:
    """The likeliest to stop the run come first."""
    axes = len(race.differences(best.candidate, other.candidate))
    return _convention_settles(best, other), axes, other.loss
