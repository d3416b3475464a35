"""Compare candidates for the preprocessing by how well the model predicts the labels under each.

Two measures are used, both paired by image. McNemar's test compares accuracy. The log-loss is far
more sensitive: the difference of its sums, in nats, is the logarithm of how much likelier the
labels are under one candidate. Each candidate gets its best temperature first, so that mere
confidence wins nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.data.split import balanced_order, strata
from weaklink.decisions import Decisions
from weaklink.errors import NotFiniteError
from weaklink.remote.transport import overlapped
from weaklink.statistics import p_better
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust
from weaklink.subject.calibration.survey import Survey
from weaklink.tasks import task_of
from weaklink.tasks.fit import CLEAR_LEAD, Fit
from weaklink.tasks.truth import GroundTruth

# The multiply-adds to spend on each candidate, and the most images.
BUDGET = 2e11
MOST_IMAGES = 512
# How far a less likely candidate may trail and still be tied, in nats.
CLOSE_BEHIND = 3
# The loss of an image on which a candidate overflows.
OVERFLOW_LOSS = 1e4
# About this many scores are held at a time for each candidate, since a model may have many classes.
MOST_SCORES = 1 << 19


@dataclass(frozen=True)
class Score:
    """Says how a candidate did, under the way to take the labels that suits it best."""

    candidate: Candidate
    # For each image: whether the model was mostly right about it, and its loss.
    right: Array
    losses: Array
    # The share of the labels that it gets right, and that a model which ignores the images would.
    accuracy: float
    chance: float

    @property
    def loss(self) -> float:
        return float(self.losses.sum())


class Race:
    """Runs candidates on ever more of the same images, and never runs one twice on an image."""

    def __init__(self, data: Survey, truths: Sequence[GroundTruth], is_brief: bool = False) -> None:
        """A race that `is_brief` has only as many images as it takes to check the labels."""
        dataset = data.reader.dataset
        order = balanced_order(strata(dataset), np.arange(len(dataset)), seed=0)
        affordable = 0 if is_brief else int(BUDGET / max(data.model.info.cost, 1))
        count = np.clip(affordable, data.grader.telling_images, MOST_IMAGES)
        # The images that it may use, in their order, and the others.
        self.rows = order[:count]
        self.spare_rows = order[count:]
        self._data = data
        self._truths = truths
        # By candidate: its fit so far under each way to take the labels. None marks an overflow.
        self._fits: dict[Candidate, list[Fit] | None] = {}
        self._is_brief = is_brief
        # By candidate and row: a classifier's decision without its scores, or any in a brief race.
        self._decided: dict[tuple[Candidate, int], Decisions] = {}

    @property
    def candidates(self) -> list[Candidate]:
        """Lists the candidates that have run, and that gave finite outputs."""
        return [candidate for candidate, fits in self._fits.items() if fits]

    def decide(self, candidate: Candidate, rows: Sequence[int]) -> list[Decisions]:
        """Gives the model's decisions under a candidate. A classifier's may lack their scores."""
        new = [row for row in rows if (candidate, row) not in self._decided]
        fresh = dict(zip(new, self._decide_afresh(candidate, new), strict=True)) if new else {}
        return [fresh.get(row) or self._decided[candidate, row] for row in rows]

    def _decide_afresh(self, candidate: Candidate, rows: list[int]) -> list[Decisions]:
        """Runs the model under a candidate. Boxes come back in fractions of the images."""
        model = self._data.model
        task = task_of(model.info)
        data = self._data.prepared(model, candidate.preprocessing, [], self._truths[0])
        batches = task.decide(model, data.inputs.subset(rows), with_weak=True)
        decisions = list(map(data.in_image, rows, [image for batch in batches for image in batch]))
        for row, image in zip(rows, decisions, strict=True):
            if task.picks_one_class:
                self._decided[candidate, row] = replace(image, scores=np.empty(0))
            elif self._is_brief:
                self._decided[candidate, row] = image
        return decisions

    def run(self, candidates: Sequence[Candidate], images: int) -> list[Score]:
        """Scores each candidate on the first `images`."""
        candidates = list(dict.fromkeys(candidates))
        rows = self.rows[:images].tolist()
        for candidate in candidates:
            self._fits.setdefault(candidate, [])
        behind = [x for x in candidates if self._fits[x] is not None and self._done(x) < len(rows)]
        if preprocessing := next(filter(None, (x.preprocessing for x in behind)), None):
            # Decode each image now, or two of the calls would both do it.
            for row in rows[min(map(self._done, behind)) :]:
                self._data.reader.fitted(row, preprocessing)
        results = overlapped(self._data.model.transport, lambda x: self._go_on(x, rows), behind)
        self._fits |= zip(behind, list(results), strict=True)
        return [self._score(candidate, len(rows)) for candidate in candidates]

    def _done(self, candidate: Candidate) -> int:
        fits = self._fits[candidate]
        return len(fits[0].credits) if fits else 0

    def _go_on(self, candidate: Candidate, rows: list[int]) -> list[Fit] | None:
        block = max(MOST_SCORES // self._data.model.info.any_classes, 1)
        fits = self._fits[candidate]
        for start in range(self._done(candidate), len(rows), block):
            try:
                more = self._fit(candidate, rows[start : start + block])
            except NotFiniteError:
                # Values far out of range can overflow. That only rules this candidate out.
                if len(self._fits) == 1:
                    raise
                return None
            fits = list(map(Fit.joined, fits, more)) if fits else more
        return fits

    def _fit(self, candidate: Candidate, rows: list[int]) -> list[Fit]:
        decisions = self._decide_afresh(candidate, rows)
        labels = ([way.of(row, candidate.preprocessing) for row in rows] for way in self._truths)
        return [self._data.grader.fit(decisions, wanted) for wanted in labels]

    def _score(self, candidate: Candidate, images: int) -> Score:
        if not (fits := self._fits[candidate]):
            return Score(candidate, np.zeros(images, bool), np.full(images, OVERFLOW_LOSS), 0, 0)
        best = min(
            (fit.first(images) for fit in fits),
            key=lambda fit: (fit.least_losses.sum(), -fit.credits.sum()),
        )
        return Score(candidate, best.credits > 0.5, best.least_losses, best.accuracy, best.chance)


def differences(first: Candidate, second: Candidate) -> list[tuple[Choice, Choice]]:
    return [(a, b) for a, b in zip(first.choices, second.choices, strict=True) if a != b]


def _trust_levels(first: Score, second: Score) -> tuple[Trust, Trust]:
    """Gives the first's least trusted choice and the second's most trusted, of those that differ."""
    pairs = differences(first.candidate, second.candidate)
    return max(a.trust for a, _ in pairs), min(b.trust for _, b in pairs)


def beats(first: Score, second: Score) -> bool:
    """Tells whether the labels favour the first. It takes more to beat a candidate that is more trusted."""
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
    """Picks the most trusted candidate that no other beats. Among equals, it picks the likeliest."""

    def rank(result: Score) -> tuple[bool, int, float]:
        levels = [max(choice.trust, Trust.DECLARED) for choice in result.candidate.choices]
        return Trust.RARE in levels, sum(levels), round(result.loss, 6)

    ranked = sorted(results, key=rank)
    unbeaten = (x for x in ranked if not any(beats(other, x) for other in results))
    return next(unbeaten, min(ranked, key=lambda x: x.loss))


def is_tied(best: Score, other: Score) -> bool:
    """Tells whether the other is still possible, as neither the labels nor the model's file rule it out."""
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
    """Tells whether more images could make the other the winner, or leave it tied."""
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
