"""Choose the leading score on some labelled images, and set and judge its threshold on the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.hashes import distinct_rows
from weaklink.statistics import RandomStream, auroc, wilson
from weaklink.uncertainty import guarantee
from weaklink.uncertainty.guarantee import Counts
from weaklink.uncertainty.record import Rule, ScoreQuality, Threshold, Trust
from weaklink.uncertainty.scores import SCORES, ScoreName

USUAL_ACCURACIES = (0.8, 0.9, 0.95, 0.98, 0.99)
# Scores are compared only on at least this many right images, and as many wrong ones.
FEWEST_TO_COMPARE = 5
# Chance gives a score a gain of this many standard errors in one draw of twenty.
CLEAR_GAIN = 1.645
# The accuracy of fewer images than this is too noisy to quote, unless there are hardly more.
FEWEST_TO_QUOTE = 20
# A curve has a point at each of these shares of the images passed on.
CURVE_SHARES = np.arange(0, 0.91, 0.02)


@dataclass(frozen=True)
class Answers:
    """Some images' scores, signed so that higher is more trusted, and whether the model is right."""

    scores: Mapping[ScoreName, Array]
    is_right: Array

    def __len__(self) -> int:
        return len(self.is_right)

    def of_rows(self, rows: Array) -> "Answers":
        return Answers({name: x[rows] for name, x in self.scores.items()}, self.is_right[rows])

    def counts(self, score: ScoreName, thresholds: Array) -> Counts:
        return Counts.at(thresholds, self.scores[score], self.is_right)


def labelled_rows(is_labelled: Array, hashes: Sequence[str]) -> Array:
    """List the labelled rows, with one for all copies of an image, since a copy is no new evidence."""
    rows = np.flatnonzero(is_labelled)
    return rows[distinct_rows([hashes[row] for row in rows.tolist()])] if len(rows) else rows


def unlabelled_trust(named: ScoreName | None) -> Trust:
    return Trust(score=named or "confidence", chosen_by="option" if named else "default")


def find_trust(answers: Answers, target: float, named: ScoreName | None, seed: int) -> Trust:
    """Find the leading score, unless one is `named`, and its rule for the `target` accuracy."""
    order = RandomStream.HOLDOUT.generator(seed).permutation(len(answers))
    first_rows, other_rows = np.split(order, [guarantee.choosing_count(len(order))])
    choosing = answers.of_rows(first_rows)
    held_out = answers.of_rows(other_rows)
    best = None if named else _best_score(choosing)
    score = named or best or "confidence"
    search = RuleSearch(score, choosing, held_out)
    return Trust(
        score=score,
        chosen_by="option" if named else "labels" if best else "default",
        choosing_images=len(choosing),
        held_out_images=len(held_out),
        accuracy=float(held_out.is_right.mean()),
        scores=tuple(_quality(name, held_out) for name in answers.scores),
        rule=search.rule(target),
        other_rules=tuple(search.rule(usual) for usual in USUAL_ACCURACIES if usual != target),
    )


def _best_score(answers: Answers) -> ScoreName | None:
    """Find the score with the highest AUROC, or None if the images are too few to compare scores.

    The confidence is the simplest, so another must beat it by more than chance would.
    """
    if min(answers.is_right.sum(), (~answers.is_right).sum()) < FEWEST_TO_COMPARE:
        return None
    plain = _placements(answers.scores["confidence"], answers.is_right)
    gains: dict[ScoreName, float] = {"confidence": 0}
    for name, values in answers.scores.items():
        differences = _placements(values, answers.is_right) - plain
        groups = differences[answers.is_right], differences[~answers.is_right]
        gain = float(groups[0].mean())
        # This is DeLong's variance of the difference between two AUROCs on the same images.
        if gain > CLEAR_GAIN * np.sqrt(sum(group.var(ddof=1) / len(group) for group in groups)):
            gains[name] = gain
    return max(gains, key=gains.__getitem__)


def _placements(values: Array, is_right: Array) -> Array:
    """Give each image the share of its pairs, a right image and a wrong one, that are in order."""
    right = values[is_right, None]
    wrong = values[~is_right]
    in_order = (right > wrong) + (right == wrong) / 2
    placements = np.empty(len(values))
    placements[is_right] = in_order.mean(axis=1)
    placements[~is_right] = in_order.mean(axis=0)
    return placements


def _quality(score: ScoreName, answers: Answers) -> ScoreQuality:
    values = answers.scores[score]
    counts = answers.counts(score, np.unique(np.quantile(values, CURVE_SHARES, method="lower")))
    has_both = 0 < answers.is_right.sum() < len(answers)
    return ScoreQuality(
        score=score,
        auroc=auroc(answers.is_right, values) if has_both else None,
        curve=np.column_stack([1 - counts.shares, counts.accuracies]).round(6).tolist(),
    )


class RuleSearch:
    """Holds one score's candidate thresholds, and finds the rule for any accuracy among them."""

    def __init__(self, score: ScoreName, choosing: Answers, held_out: Answers) -> None:
        self._sign = SCORES[score].sign
        loosest = self._sign * SCORES[score].loosest
        self._thresholds = guarantee.candidates(choosing.scores[score], loosest)
        self._choosing = choosing.counts(score, self._thresholds)
        self._held_out = held_out.counts(score, self._thresholds)
        self._all = Counts(
            self._choosing.images + self._held_out.images,
            self._choosing.kept + self._held_out.kept,
            self._choosing.wrong + self._held_out.wrong,
        )

    def rule(self, target: float) -> Rule:
        place = guarantee.loosest_proven(self._choosing, self._held_out, target)
        if place is not None:
            threshold = self._threshold(place, self._held_out)
            return Rule(accuracy=target, status="guaranteed", threshold=threshold)

        is_quotable = self._all.kept >= min(FEWEST_TO_QUOTE, self._all.images)
        accuracies = np.where(is_quotable, self._all.accuracies, -1)
        seems_reached = bool(accuracies.max() > target)
        is_nearest = accuracies > target if seems_reached else accuracies == accuracies.max()
        nearest = self._threshold(int(np.flatnonzero(is_nearest)[-1]), self._all)
        could_show_it = self._held_out.images >= guarantee.fewest_kept(target)
        is_ruled_out = wilson(nearest.accuracy, nearest.kept)[1] < target
        if not seems_reached and (could_show_it or is_ruled_out):
            return Rule(accuracy=target, status="not_reached", unproven=nearest)

        # Images too few to say anything are taken at their best: as if none of them were wrong.
        wrong = np.where(is_quotable, self._all.wrong, self._all.kept) * seems_reached
        needed = guarantee.labels_needed(Counts(self._all.images, self._all.kept, wrong), target)
        return Rule(
            accuracy=target, status="too_few_labels", unproven=nearest, labels_needed=needed
        )

    def _threshold(self, place: int, counts: Counts) -> Threshold:
        passed_on = 1 - float(counts.shares[place])
        return Threshold(
            value=self._sign * self._thresholds[place],
            accuracy=counts.accuracies[place],
            kept=int(counts.kept[place]),
            passed_on=passed_on,
            passed_on_interval=wilson(passed_on, counts.images),
        )
