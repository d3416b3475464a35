"""The search, on sets of letters whose costs are known."""

import numpy as np
import pytest

from weaklink.search.greedy import Objective, Step, greedy_search
from weaklink.search.shortening import pruned, shortest_prefix


class Letters(Objective):
    """A set costs what the table gives for its sorted letters, and otherwise 9."""

    finalists = 2

    def __init__(self, costs, estimates=None):
        self.costs = costs
        self.estimates = estimates or costs
        self.measured = []

    def screen(self, sets, current):
        return np.array([self.estimates.get("".join(sorted(items)), 9) for items in sets])

    def measure(self, sets):
        self.measured += ["".join(items) for items in sets]
        return [self.costs.get("".join(sorted(items)), 9) for items in sets]

    def cost(self, result):
        return result


def path(objective, candidates, steps):
    """The sets that so many steps reach."""
    taken = greedy_search(Step((), 9, candidates), objective, lambda so_far: len(so_far) > steps)
    return ["".join(step.items) for step in taken[1:]]


def test_a_candidate_is_judged_together_with_the_set_so_far():
    assert path(Letters({"c": 5, "b": 6, "ac": 0, "bc": 4}), "abc", 2) == ["c", "ca"]


def test_only_the_finalists_are_measured_and_their_measure_decides():
    objective = Letters({"a": 0, "b": 1, "c": 2}, estimates={"c": 0, "b": 1})
    assert path(objective, "abc", 1) == ["b"]
    assert objective.measured == ["c", "b"]


def test_a_step_is_taken_even_if_it_does_harm_until_no_candidate_is_left():
    assert path(Letters({"b": 1, "abc": 0}), "abc", 99) == ["b", "ba", "bac"]


def test_a_search_that_is_finished_at_its_start_measures_nothing():
    objective = Letters({})
    assert path(objective, "abc", 0) == []
    assert objective.measured == []


def test_an_item_may_leave_the_set_again():
    objective = Letters({"a": 5, "ab": 4, "abc": 3, "bc": 0})
    objective.may_remove = True
    assert path(objective, "abcd", 4) == ["a", "ab", "abc", "bc"]


@pytest.mark.parametrize(("keeps_ranking", "second"), [(False, "ca"), (True, "cb")])
def test_a_tie_goes_by_the_first_order_or_by_the_last_ranking(keeps_ranking, second):
    objective = Letters({"c": 1, "b": 2})
    objective.keeps_ranking = keeps_ranking
    assert path(objective, "abc", 2) == ["c", second]


def test_candidates_that_are_not_screened_rank_last_and_stay():
    objective = Letters({"c": 0, "bc": 0})
    objective.screen = lambda sets, current: np.array([2, 1])
    assert path(objective, "abc", 2) == ["b", "bc"]


@pytest.mark.parametrize("needed", [1, 2, 37, 100])
def test_the_shortest_prefix_is_found_in_a_few_tries(needed):
    tried = []

    def is_enough(prefix):
        tried.append(len(prefix))
        return len(prefix) >= needed

    assert shortest_prefix(range(100), is_enough) == list(range(needed))
    assert len(tried) <= 7


def test_pruning_drops_what_the_goal_does_not_need():
    def costs(sets):
        return [float(not {"b", "e"} <= set(items)) for items in sets]

    assert pruned("abcde", costs, 0, lambda kept: False) == ["b", "e"]
    assert pruned("abcde", costs, 0, lambda kept: len(kept) == 4) == ["b", "c", "d", "e"]
