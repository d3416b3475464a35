"""Choose, among the candidates, the slices that are clearly worse and that each say something new."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.slices.candidates import Candidate
from weaklink.audit.slices.shuffling import ShuffleTest, p_values
from weaklink.audit.slices.trials import Trials, numbered
from weaklink.statistics import RandomStream

# Data with no weak slice gives one in at most this share of audits.
LEVEL = 0.03
# The slices by size are tested apart, with this part of that share.
SIZE_SHARE = 0.2
# A slice must be this much worse than is expected, however sure it is.
LEAST_GAP = 0.03
# Classes with fewer images are shuffled together, and their own accuracies are only estimated.
FEWEST_IN_STRATUM = 10
MOST_SLICES = 20


@dataclass(frozen=True)
class WeakSlice:
    candidate: Candidate
    # This marks its trials.
    trials: Array
    p: float
    # Its accuracy is this far below what is expected of its classes.
    gap: float
    # These candidates are worse only because they overlap with it.
    overlapping: list[Candidate]


def weak_slices(trials: Trials, candidates: Sequence[Candidate], seed: int) -> list[WeakSlice]:
    """Lists the weak slices, the worst first."""
    generator = RandomStream.SLICES.generator(seed)
    of_trials = [candidate for candidate in candidates if candidate.kind == "size"]
    of_images = [candidate for candidate in candidates if candidate.kind != "size"]
    size_share = SIZE_SHARE if of_trials and of_images else float(bool(of_trials))
    found = []
    if of_images:
        units = _Units(trials.images, trials.class_sets, lambda x: x.image_shortfalls)
        inflations = np.ones(len(of_images))
        found += _select(trials, of_images, units, inflations, 1 - size_share, generator)
    if of_trials:
        units = _Units(np.arange(len(trials.images)), trials.classes, lambda x: x.shortfalls)
        inflations = np.array([_inflation(trials, x.members) for x in of_trials])
        found += _select(trials, of_trials, units, inflations, size_share, generator)
    return sorted(found, key=lambda weak: -weak.gap)


@dataclass(frozen=True)
class _Units:
    """The images, or the trials, that a test shuffles."""

    # Each trial belongs to a unit.
    of_trials: Array
    # Units with the same classes share a number here.
    classes: Array
    shortfalls: Callable[[Trials], Array]

    def marks(self, candidate: Candidate) -> Array:
        marks = np.zeros(len(self.classes), bool)
        marks[candidate.members] = True
        return marks

    def trial_marks(self, candidate: Candidate) -> Array:
        return np.asarray(self.marks(candidate)[self.of_trials])

    def strata(self, parts: Array) -> Array:
        """Groups the units of each part by their classes. A part's rare classes are one stratum."""
        groups = numbered(parts * len(parts) + self.classes)
        is_common = np.bincount(groups)[groups] >= FEWEST_IN_STRATUM
        return numbered(np.where(is_common, groups, -1 - parts))


def _select(
    trials: Trials,
    candidates: Sequence[Candidate],
    units: _Units,
    inflations: Array,
    share: float,
    generator: np.random.Generator,
) -> list[WeakSlice]:
    """Takes the clearest slice, and then judges the others within it and outside it, and so on."""
    priorities = np.array([candidate.priority for candidate in candidates])
    test = ShuffleTest([x.members for x in candidates], len(units.classes), priorities, inflations)
    # The slices that have been taken divide the units into parts.
    parts = np.zeros(len(units.classes), int)
    shortfalls = units.shortfalls(trials)
    strata = units.strata(parts)
    evidence = test.evidence(shortfalls, strata)
    by_chance = test.best_by_chance(shortfalls, strata, evidence.max(), share * LEVEL, generator)
    first_ps = p_values(evidence, by_chance) / share

    def standing(places: Iterable[int], trials: Trials, evidence: Array) -> list[int]:
        """Keeps the candidates that are both surely and much worse, the clearest first."""
        is_sure = p_values(evidence, by_chance) / share <= LEVEL
        sure = sorted((place for place in places if is_sure[place]), key=lambda x: -evidence[x])
        return [x for x in sure if trials.gap(units.trial_marks(candidates[x])) >= LEAST_GAP]

    left = standing(range(len(candidates)), trials, evidence)
    unexplained = trials
    found: list[WeakSlice] = []
    while left and len(found) < MOST_SLICES:
        chosen = candidates[left[0]]
        p = float(first_ps[left[0]])
        marks = units.trial_marks(chosen)
        unexplained = unexplained.without_gap(marks)
        for nested in filter(chosen.is_nested_with, candidates):
            parts = numbered(2 * parts + units.marks(nested))
        others = [place for place in left if not chosen.is_nested_with(candidates[place])]
        evidence = test.evidence(units.shortfalls(unexplained), units.strata(parts))
        left = standing(others, unexplained, evidence)
        explained = [candidates[place] for place in others if place not in left]
        overlapping = _overlapping(units.marks(chosen), explained)
        found.append(WeakSlice(chosen, marks, p, trials.gap(marks), overlapping))
    return found


def _inflation(trials: Trials, members: Array) -> float:
    """Says how much more a slice of trials varies, since those of one image go alike."""
    is_member = np.zeros(len(trials.images))
    is_member[members] = 1
    class_shares = np.bincount(trials.classes, is_member) / np.bincount(trials.classes)
    terms = (is_member - class_shares[trials.classes]) * trials.shortfalls
    if not terms.any():
        return 1.0
    return max(float(np.sum(np.bincount(trials.images, terms) ** 2) / np.sum(terms**2)), 1.0)


def _overlapping(marks: Array, explained: list[Candidate]) -> list[Candidate]:
    """Keeps the first of each set of nested candidates, if it holds more than its share of the marks."""
    kept: list[Candidate] = []
    for candidate in explained:
        is_new = not any(map(candidate.is_nested_with, kept))
        if is_new and marks[candidate.members].mean() > marks.mean():
            kept.append(candidate)
    return kept
