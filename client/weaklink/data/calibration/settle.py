"""Settle the preprocessing and the class order by predicting a sample, or say why not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.calibration import race
from weaklink.data.calibration.candidates import Candidate, Choice, Trust, as_options
from weaklink.data.calibration.race import Race, Score
from weaklink.data.calibration.search import FEWEST_IMAGES, FIRST_ROUND, CandidateSearch
from weaklink.data.calibration.survey import Survey
from weaklink.data.calibration.trial_sweep import TrialSweep
from weaklink.data.labels import agreement
from weaklink.data.labels.checks import ClassOrder, best_order, check_labels
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.statistics import p_better

MOST_IMAGES = 512
# Multiply-adds to spend on each candidate.
BUDGET = 2e11
# Accuracy below which the user's own scaling is compared with the presets, and the gap that counts.
GOOD = 0.85
FAR_BELOW = 0.1
MOST_TRIAL_SWEEPS = 5
# Below this accuracy, other candidates are asked about the labels too.
POOR = 0.5
# In nats: the lead at which the labels lean towards a candidate, without settling anything.
LEANING = 2
# In standard deviations of the pixels.
NEAR_VALUES = 0.5
# Of a class that looks exchanged with another, how many images are predicted to make sure.
IMAGES_PER_SUSPECT = 12
MOST_SUSPECTS = 12


@dataclass(frozen=True)
class Calibrated:
    candidate: Candidate
    # For the scaling, the channel order and the geometry: how each is known.
    sources: list[str]
    order: ClassOrder
    # How the labels bear the reading out.
    support: str


class Calibration:
    def __init__(
        self, data: Survey, orders: Sequence[ClassOrder], trust: bool, reporter: Reporter
    ) -> None:
        self._data = data
        self._orders = orders
        self._trust = trust
        self._reporter = reporter
        dataset = data.reader.dataset
        self._all_rows = balanced_order(strata(dataset), np.arange(len(dataset)), seed=0)
        affordable = int(BUDGET / max(data.model.info.cost, 1))
        self._rows = self._all_rows[: np.clip(affordable, FEWEST_IMAGES, MOST_IMAGES)]
        self._race = Race(data.model, data.reader, self._rows, [x.labels for x in orders])
        self._search = CandidateSearch(data, self._race, trust)

    def run(self) -> Calibrated:
        with self._reporter.task("Checking labels and preprocessing", None) as advance:
            results = self._search.run(advance)
            best = race.favourite(results)
            tied = [x for x in results if race.is_tied(best, x)]
            best, tied, by_statistics = self._apply_statistics(best, tied)
            order = self._checked_order(best.candidate)
            self._refuse_estimate(best)
            self._refuse_open_ties(best, tied)
            self._warn_if_beaten(best)
        sources = [self._source(axis, best, tied, by_statistics) for axis in range(3)]
        support = f"{best.right.mean():.0%} of {len(best.right)} images are predicted right"
        return Calibrated(best.candidate, sources, order, support)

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

    def _checked_order(self, candidate: Candidate) -> ClassOrder:
        model = self._data.model
        rows = self._rows
        own = self._race.by_candidate[candidate].predictions
        order = max(self._orders, key=lambda x: np.sum(x.labels[rows] == own))
        suspects = agreement.exchanged_classes(order.labels[rows], own)[:MOST_SUSPECTS]
        rest = self._all_rows[len(rows) :]
        more = [
            x for label in suspects for x in rest[order.labels[rest] == label][:IMAGES_PER_SUSPECT]
        ]
        if more:
            scores = model.predict(self._data.reader.inputs(candidate.preprocessing).subset(more))
            rows = np.concatenate([rows, more])
            own = np.concatenate([own, scores.argmax(axis=1)])
        is_poor = np.mean(own == order.labels[rows]) < POOR
        others = self._search.witnesses(order.labels) if is_poor and not self._trust else []
        tried = (
            as_options(candidate, False) if candidate.preprocessing else "these inputs as they are"
        )
        if (scan := self._data.scan).dtypes:
            tried += f" (the stored values run from {scan.low:.4g} to {scan.high:.5g})"
        check_labels(model, order, rows, [own, *others], tried, self._trust, self._reporter)
        return best_order(self._orders, rows, own, self._trust)

    def _described(self, result: Score) -> str:
        options = as_options(result.candidate, len(self._data.geometries) > 2)
        return f"{options} ({result.right.mean():.0%} right"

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
        trial = TrialSweep(model, self._rows, len(reader.dataset))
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
            or own.right.mean() >= GOOD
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
        bar = own.right[:FEWEST_IMAGES].mean() + FAR_BELOW
        ahead = [
            x.candidate for x in self._race.run(hopeful, FEWEST_IMAGES) if x.right.mean() >= bar
        ]
        for rival in sorted(self._race.run(ahead, len(own.right)), key=lambda x: x.loss)[:1]:
            gap = rival.right.mean() - own.right.mean()
            if gap >= FAR_BELOW and p_better(rival.right, own.right) < 0.01:
                self._reporter.warn(
                    f"Your preprocessing ({candidate.preprocessing.name}) gets {own.right.mean():.0%} of "
                    f"{len(own.right)} images right, and {as_options(rival.candidate, False)} gets "
                    f"{rival.right.mean():.0%}. Check that yours is the one that you ship."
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
            for candidate in self._race.by_candidate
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
