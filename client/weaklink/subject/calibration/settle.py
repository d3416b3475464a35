"""Settle the preprocessing and the class order by predicting a sample, or say why not."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, get_args

from weaklink.decisions import Decisions
from weaklink.errors import InputError, NotFiniteError
from weaklink.progress import Reporter
from weaklink.statistics import p_better
from weaklink.subject.calibration import race
from weaklink.subject.calibration.candidates import (
    Axis,
    Candidate,
    Choice,
    Trust,
    are_near,
    as_options,
)
from weaklink.subject.calibration.race import FEWEST_IMAGES, Race, Score
from weaklink.subject.calibration.search import FIRST_ROUND, CandidateSearch
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.calibration.trial_sweep import TrialSweep
from weaklink.subject.spec import Origin, by_evidence
from weaklink.tasks import task_of
from weaklink.tasks.truth import GroundTruth, LabelCheck

# Accuracy below which the user's own scaling is compared with the presets, and the gap that counts.
GOOD = 0.85
FAR_BELOW = 0.1
MOST_TRIAL_SWEEPS = 5
# The labels confirm a preprocessing if the model has this share of the lead over chance that it could.
CONFIRMING_LEAD = 0.2
# Below this accuracy it is still set against the presets, if that is little work beside the data.
DOUBTFUL = 0.5
MANY_IMAGES = 100
# In nats: the lead at which the labels lean towards a candidate, without settling anything.
LEANING = 2


class Calibrated(NamedTuple):
    candidate: Candidate
    # The way to take the labels, and words for how they were checked.
    truth: GroundTruth
    support: str
    # The model's decisions under that candidate, for some of the rows.
    decided: dict[int, Decisions]


class Calibration:
    """Settles the preprocessing and the order of the classes by the labels."""

    def __init__(
        self,
        data: Survey,
        truths: Sequence[GroundTruth],
        trust: bool,
        reporter: Reporter,
        is_brief: bool = False,
    ) -> None:
        self._data = data
        self._truths = truths
        self._race = Race(data, truths, is_brief)
        # If the user trusts the labels, those that look wrong only give a warning.
        self._trust = trust
        self._reporter = reporter

    def run(self) -> Calibrated:
        with self._reporter.task("Checking labels and preprocessing", None) as advance:
            results = CandidateSearch(self._data, self._race, self._trust).run(advance)
            best = race.favourite(results)
            tied = [x for x in results if race.is_tied(best, x)]
            best, tied, by_statistics = self._apply_statistics(best, tied)
            truth = self._truths[0].borne_out(self._truths, self._label_check(best.candidate))
            self._refuse_estimate(best)
            self._refuse_open_ties(best, tied)
            self._warn_if_beaten(best)
        settled = best.candidate
        for axis in get_args(Axis):
            settled = settled.with_origin(axis, self._origin(axis, best, tied, by_statistics))
        return self._calibrated(settled, truth, best)

    def confirm(self) -> Calibrated | None:
        """Checks the labels under a stated or declared preprocessing, and races no other against it.

        It returns what `run` does, or None if there is no such preprocessing or the labels doubt it.
        """
        candidate = Candidate(*self._data.colours[0], self._data.geometries[0])
        scaling = candidate.scaling
        is_scaling_open = (
            scaling.trust > Trust.DECLARED or scaling.is_habit or scaling.guesses_depth
        )
        is_fit_open = candidate.geometry.is_habit and task_of(self._data.model.info).decides_boxes
        if is_scaling_open or is_fit_open:
            return None
        try:
            with self._reporter.task("Checking labels", None):
                (score,) = self._race.run([candidate], len(self._race.rows))
                if score.accuracy - score.chance < CONFIRMING_LEAD * (1 - score.chance):
                    return None
                truth = self._truths[0].borne_out(self._truths, self._label_check(candidate))
        except InputError:
            return None  # More images may settle it, and otherwise `run` says what is wrong.
        if score.accuracy < DOUBTFUL and len(self._race.spare_rows) >= MANY_IMAGES:
            self._warn_if_beaten(score)
        return self._calibrated(candidate, truth, score)

    def _calibrated(self, candidate: Candidate, truth: GroundTruth, score: Score) -> Calibrated:
        support = f"checked against the predictions on {len(score.right)} images"
        return Calibrated(candidate, truth, support, self._race.decided(candidate))

    def _label_check(self, candidate: Candidate) -> LabelCheck:
        scan = self._data.scan
        tried = (
            as_options(candidate, False) if candidate.preprocessing else "these inputs as they are"
        )
        if scan.dtypes:
            tried += f" (the stored values run from {scan.low:.4g} to {scan.high:.5g})"

        def decide_as(rival: Candidate, rows: Sequence[int]) -> list[Decisions]:
            """A rival that overflows on these images has nothing to add to the candidate."""
            try:
                return self._race.decide(rival, rows)
            except NotFiniteError:
                return self._race.decide(candidate, rows)

        return LabelCheck(
            info=self._data.model.info,
            grader=self._data.grader,
            rows=self._race.rows.tolist(),
            spare_rows=self._race.spare_rows,
            preprocessing=candidate.preprocessing,
            decide=functools.partial(self._race.decide, candidate),
            tried=tried,
            trusts_labels=self._trust,
            reporter=self._reporter,
            is_guessed=candidate.scaling.trust > Trust.DECLARED or candidate.scaling.is_habit,
            rivals=[functools.partial(decide_as, rival) for rival in self._race.candidates],
        )

    def _apply_statistics(self, best: Score, tied: list[Score]) -> tuple[Score, list[Score], bool]:
        """Keeps the tied scalings that fit the model's first BatchNorm, and says whether any was dropped."""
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
        is_fit_open = geometries > (1 if task_of(self._data.model.info).sees_whole_images else 2)
        options = as_options(result.candidate, is_fit_open)
        return f"{options} ({result.accuracy:.0%} right"

    def _refuse_estimate(self, best: Score) -> None:
        """Stops if a scaling estimated from these images wins, since it is only near that of the training."""
        if best.candidate.scaling.is_estimated:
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
        trial = TrialSweep(model, reader, self._race.rows)
        own_way = best.candidate.preprocessing
        differing = []
        for other in sorted(tied, key=lambda x: _nearness(best, x))[:MOST_TRIAL_SWEEPS]:
            other_way = other.candidate.preprocessing
            agree = trial.are_alike if _convention_settles(best, other) else trial.are_same
            if not agree(own_way, other_way):
                differing.append(other)
        if differing:
            listing = "; ".join(
                f"{self._described(x)}, {len(trial.run(x.candidate.preprocessing).flips):,} flips)"
                for x in (best, *differing)
            )
            raise InputError(
                f"The labels of {len(best.right)} images cannot tell how this model wants its "
                f"input, and a trial sweep of {trial.images} finds different things under each way: "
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
        rivals = self._race.without_hopeless([candidate, *rivals])[1:]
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

    def _origin(self, axis: Axis, best: Score, tied: list[Score], by_statistics: bool) -> Origin:
        """Says how the best candidate's choice on one axis is known."""
        choice: Choice = getattr(best.candidate, axis)
        if choice.origin:
            return choice.origin
        if axis == "scaling" and by_statistics:
            return by_evidence("the labels, and the statistics of the model's first BatchNorm")
        if rivals := sorted({getattr(x.candidate, axis).label for x in tied} - {choice.label}):
            reason = (
                f"assumed: the labels cannot tell it from {' or '.join(rivals)}, and a trial sweep "
                "finds much the same"
            )
            return Origin(source="assumed", reason=reason, rivals=tuple(rivals))
        reason = f"it predicts the labels of {len(best.right)} images best"
        others = (getattr(candidate, axis) for candidate in self._race.candidates)
        overruled = next((x for x in others if x.trust == Trust.DECLARED and x != choice), None)
        if overruled and overruled.origin and not overruled.is_habit:
            reason += f", against {overruled.origin.reason} ({overruled.label})"
        return by_evidence(reason)


def _convention_settles(best: Score, other: Score) -> bool:
    """Tells whether the more usual of two tied candidates may stand, if their findings are only alike.

    No convention favours one preset over another, and none outweighs labels that lean against it.
    """
    scaling = other.candidate.scaling
    if other.candidate.scaling.is_estimated:
        # ImageNet's statistics are nearly those of any photographs.
        return are_near(best.candidate, other.candidate)
    if scaling != best.candidate.scaling and scaling.trust <= best.candidate.scaling.trust:
        return False
    return best.loss - other.loss < LEANING


def _nearness(best: Score, other: Score) -> tuple[bool, int, float]:
    """Sorts the tied candidates so that the likeliest to stop the run come first."""
    axes = len(race.differences(best.candidate, other.candidate))
    return _convention_settles(best, other), axes, other.loss
