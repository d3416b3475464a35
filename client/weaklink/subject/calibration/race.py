"""Compare candidates for the preprocessing by how well the model predicts the labels under each.

Two measures are used, both paired by image. McNemar's test compares accuracy. The log-loss is far
more sensitive: the difference of its sums, in nats, is the logarithm of how much likelier the
labels are under one candidate. Each candidate gets its best temperature first, so that mere
confidence wins nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from weaklink.arrays import Array
from weaklink.data.split import balanced_order, strata
from weaklink.decisions import Decisions
from weaklink.errors import NotFiniteError
from weaklink.remote.transport import overlapped
from weaklink.statistics import p_better
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust, are_near
from weaklink.subject.calibration.survey import Survey
from weaklink.tasks import task_of
from weaklink.tasks.fit import CLEAR_LEAD, Fit
from weaklink.tasks.truth import GroundTruth

# The multiply-adds to spend on each candidate, and the most images.
BUDGET = 2e11
MOST_IMAGES = 512
# A trusted candidate is first tried alone on so many images.
FEWEST_IMAGES = 64
# Hopeless candidates are sought on so few images, if twice as many take over this many multiply-adds.
HEATS = (2, 4, 8)
HEAT_BUDGET = 1e9
# How far a less likely candidate may trail and still be tied, in nats.
CLOSE_BEHIND = 3
# The loss of an image on which a candidate overflows.
OVERFLOW_LOSS = 1e4
# About this many scores are held at a time for each candidate, since a model may have many classes.
MOST_SCORES = 1 << 19
# A candidate's decisions are kept whole if those on all the race's images fit in so many bytes.
MOST_KEPT_BYTES = 4 << 20
# In standard errors: the lead that overrules a trusted choice, by the log-loss and by accuracy alone.
OVERRULING_LEAD = 3.3
OVERRULING_ACCURACY = 2.6
# A rival would win nine races in ten if its true lead were this much above what it needs. It is
# dropped once it trails that course by `OFF_COURSE`.
SURE_MARGIN = 1.3
OFF_COURSE = 2.4
# The images' own statistics get less room if they give nearly the same inputs as a trusted scaling.
OFF_COURSE_IF_NEAR = 1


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
        # By candidate and row: the decisions as the service gave them, unless they are too large.
        self._decided: dict[Candidate, dict[int, Decisions]] = {}
        # Of a classifier with very many classes, only the top classes are kept.
        self._top_classes: dict[Candidate, dict[int, Decisions]] = {}

    @property
    def candidates(self) -> list[Candidate]:
        """Lists the candidates that have run, and that gave finite outputs."""
        return [candidate for candidate, fits in self._fits.items() if fits]

    def decided(self, candidate: Candidate) -> dict[int, Decisions]:
        """Gives the whole decisions that were kept, by row. Boxes are in fractions of the input."""
        return self._decided.get(candidate, {})

    def decide(self, candidate: Candidate, rows: Sequence[int]) -> list[Decisions]:
        """Gives the model's decisions under a candidate. Boxes come back in fractions of the images.

        A classifier's may lack their scores.
        """
        return self._decide(candidate, rows, self._top_classes.get(candidate, {}))

    def _decide(
        self, candidate: Candidate, rows: Sequence[int], top_classes: dict[int, Decisions]
    ) -> list[Decisions]:
        """Runs the model on the rows that are neither kept whole nor among `top_classes`."""
        model = self._data.model
        data = self._data.prepared(model, candidate.preprocessing, [], self._truths[0])
        known = top_classes | self.decided(candidate)
        if new := [row for row in rows if row not in known]:
            batches = task_of(model.info).decide(model, data.inputs.subset(new), with_weak=True)
            for row, image in zip(new, chain.from_iterable(batches), strict=True):
                known[row] = image
                self._keep(candidate, row, image)
        return [data.in_image(row, known[row]) for row in rows]

    def _keep(self, candidate: Candidate, row: int, image: Decisions) -> None:
        size = image.scores.nbytes + image.boxes.nbytes + image.pixels.nbytes
        is_classifier = task_of(self._data.model.info).picks_one_class
        if size * len(self.rows) <= MOST_KEPT_BYTES or (self._is_brief and not is_classifier):
            self._decided.setdefault(candidate, {})[row] = image
        elif is_classifier:
            self._top_classes.setdefault(candidate, {})[row] = replace(image, scores=np.empty(0))

    def run(self, candidates: Sequence[Candidate], images: int) -> list[Score]:
        """Scores each candidate on the first `images`."""
        candidates = list(dict.fromkeys(candidates))
        rows = self.rows[:images].tolist()
        for candidate in candidates:
            self._fits.setdefault(candidate, [])
        behind = [x for x in candidates if self._fits[x] is not None and self._done(x) < len(rows)]
        # On the first images, a candidate of any geometry may still join.
        is_early = images <= FEWEST_IMAGES and not self._is_brief
        with self._data.undecided(None if is_early else behind):
            self._decode_ahead(behind, rows)
            transport = self._data.model.transport
            results = list(overlapped(transport, lambda x: self._go_on(x, rows), behind))
        self._fits |= zip(behind, results, strict=True)
        return [self._score(candidate, len(rows)) for candidate in candidates]

    def without_hopeless(self, candidates: list[Candidate]) -> list[Candidate]:
        """Drops the hopeless candidates on very few images. The first, the most trusted, always stays."""
        for images in HEATS:
            if 2 * images * self._data.model.info.cost > HEAT_BUDGET and len(candidates) > 1:
                first, *others = self.run(candidates, images)
                likeliest = min(first, *others, key=lambda result: result.loss)
                kept = [x for x in others if not is_hopeless(likeliest, x)]
                candidates = [x.candidate for x in (first, *kept)]
        return candidates

    def _decode_ahead(self, candidates: list[Candidate], rows: list[int]) -> None:
        """Decodes the images that several candidates need, or two of their calls would both do it."""
        ways = [x.preprocessing for x in candidates if x.preprocessing]
        if len(ways) > 1:
            self._data.reader.fit_ahead(rows[min(map(self._done, candidates)) :], ways[0])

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
        decisions = self._decide(candidate, rows, top_classes={})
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
        least_t = OVERRULING_LEAD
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


def is_hopeless(likeliest: Score, other: Score) -> bool:
    """Tells whether the other trails so far that a few images show it. The fewer, the further it must."""
    gains = other.losses - likeliest.losses
    images = len(gains)
    least = 2 * CLEAR_LEAD + likeliest.loss / images
    return bool(gains.sum() > least and _lead_in_errors(gains) > 2)


def may_yet_win(best: Score, other: Score, most_images: int) -> bool:
    """Tells whether more images, up to the most, could make the other the winner, or leave it tied."""
    if other.candidate == best.candidate:
        return True
    own, trusted = _trust_levels(other, best)
    must_overrule = trusted <= Trust.DECLARED < own
    gains = best.losses - other.losses
    right_gains = other.right.astype(float) - best.right
    is_level = bool(gains.sum() >= 0 or right_gains.sum() > 0)
    if own == Trust.RARE:
        return is_level and _off_course(right_gains, OVERRULING_ACCURACY, most_images) < OFF_COURSE
    if must_overrule and own == Trust.UNUSUAL:
        # Such a rival cannot tie. It matters only if it wins outright.
        is_moot = len(gains) >= FEWEST_IMAGES and _is_near_estimate(best, other)
        room = OFF_COURSE_IF_NEAR if is_moot else OFF_COURSE
        is_on_course = _off_course(gains, OVERRULING_LEAD, most_images) < room
        if not (is_on_course or gains.sum() > CLEAR_LEAD or _lead_in_errors(right_gains) > 1):
            return False
    standard_error = gains.std() * np.sqrt(len(gains))
    if must_overrule:
        may_trail_by = standard_error
    else:
        # A less usual rival must catch up to stay tied, and half of the images leave little time for that.
        is_late = own > trusted and 2 * len(gains) >= most_images
        may_trail_by = max(2 * CLEAR_LEAD, (2 if is_late else 3) * standard_error)
    return bool(is_level or -gains.sum() < may_trail_by)


def _is_near_estimate(best: Score, other: Score) -> bool:
    """Tells whether the other differs only in that it takes the images' own, similar, statistics."""
    changed = [theirs for _, theirs in differences(best.candidate, other.candidate)]
    only_estimates = all(choice.is_estimated for choice in changed)
    return only_estimates and are_near(best.candidate, other.candidate)


def _off_course(gains: Array, needed: float, most_images: int) -> float:
    """Says by how many standard errors these first gains trail those of a rival that is sure to win."""
    course = (needed + SURE_MARGIN) * np.sqrt(len(gains) / most_images)
    return float(course - _lead_in_errors(gains))


def _lead_in_errors(gains: Array) -> float:
    """Gives the sum of the gains, in its own standard errors."""
    return float(gains.sum() / max(gains.std() * np.sqrt(len(gains)), 1e-9))
