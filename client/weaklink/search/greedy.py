"""Grow a set greedily, one item at a time.

The effects of items do not add up, so each candidate is tried together with the set so far. To
measure all of those sets in full would cost too much. A step therefore screens them cheaply,
measures only the few finalists, and keeps the best.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from weaklink.arrays import Array

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Step(Generic[Item, Result]):
    """A set that the search has reached."""

    # The items are in the order in which they joined the set.
    items: tuple[Item, ...]
    # This is what the objective measured for the set.
    result: Result
    # The next step chooses among these. Of two that do equally well, the earlier wins.
    candidates: Sequence[Item]


class Objective(ABC, Generic[Item, Result]):
    """What a search minimises, and how it may change a set."""

    # A step measures this many sets in full.
    finalists: ClassVar[int]
    # If true, an item that joins the set stays a candidate, and a later step may take it out again.
    may_remove: ClassVar[bool] = False
    # If true, the candidates stay in the order of their last screening, and not in their first order.
    keeps_ranking: ClassVar[bool] = False

    @abstractmethod
    def screen(self, sets: Sequence[tuple[Item, ...]], current: Result) -> Array:
        """Estimate cheaply how good each set is: [sets], where lower is better.

        Each set differs in one item from the set that has the `current` result. To save work, the
        estimates may cover only the first sets. The others then rank last.
        """

    @abstractmethod
    def measure(self, sets: Sequence[tuple[Item, ...]]) -> Sequence[Result]:
        """Measure each of the finalists in full."""

    @abstractmethod
    def cost(self, result: Result) -> float | tuple[float, ...]:
        """Say how good a measured set is, where lower is better."""


def greedy_search(
    start: Step[Item, Result],
    objective: Objective[Item, Result],
    is_finished: Callable[[list[Step[Item, Result]]], bool],
) -> list[Step[Item, Result]]:
    """Take steps until `is_finished` accepts those so far, or no candidate is left.

    The result begins with `start`. A step is taken even if it makes the set worse, since some items
    help only together, so the last set need not be the best.
    """
    steps = [start]
    while steps[-1].candidates and not is_finished(steps):
        steps.append(_next_step(steps[-1], objective))
    return steps


def _next_step(step: Step[Item, Result], objective: Objective[Item, Result]) -> Step[Item, Result]:
    sets = [_toggled(step.items, candidate) for candidate in step.candidates]
    estimates = objective.screen(sets, step.result)
    ranking = [*np.argsort(estimates, kind="stable").tolist(), *range(len(estimates), len(sets))]

    finalists = ranking[: objective.finalists]
    results = objective.measure([sets[place] for place in finalists])
    result_of = dict(zip(finalists, results, strict=True))
    best = min(finalists, key=lambda place: objective.cost(result_of[place]))

    order = ranking if objective.keeps_ranking else range(len(sets))
    left = [step.candidates[place] for place in order if place != best or objective.may_remove]
    return Step(sets[best], result_of[best], left)


def _toggled(items: tuple[Item, ...], item: Item) -> tuple[Item, ...]:
    """Add the item to the set, or take it out if it is there."""
    return tuple(other for other in items if other != item) if item in items else (*items, item)
