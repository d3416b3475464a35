"""The bound on the flips that are left, against a screen that looks as often as it can."""

import math

import numpy as np
import pytest

from weaklink.audit.screen import bound
from weaklink.audit.screen.bound import Evidence

RUNS = 400
FOUND = 2000


def evidence_of(flips, looked_safe=True):
    """What a cut-off found, before any sample."""
    evidence = Evidence()
    none = np.zeros(len(flips), bool)
    evidence.add(np.array(flips), np.zeros(len(flips)), none | looked_safe, none)
    return evidence


def is_ever_wrong(seed, hidden, flips_each):
    """Look just before the sample meets each hidden pair, which is when the bound is lowest."""
    evidence = evidence_of([flips_each] * FOUND)
    clocks = np.sort(np.random.default_rng(seed).exponential(size=hidden))
    for met, clock in enumerate(clocks):
        if evidence.most_missed(clock) < (hidden - met) * flips_each:
            return True
        evidence.add(np.array([flips_each]), np.array([clock]), *np.ones((2, 1), bool))
    return False


def share_wrong(hidden, flips_each):
    return np.mean([is_ever_wrong(seed, hidden, flips_each) for seed in range(RUNS)])


@pytest.mark.parametrize(("hidden", "flips_each"), [(5, 1), (25, 3)])
def test_the_bound_holds_at_every_look_at_once(hidden, flips_each):
    assert share_wrong(hidden, flips_each) <= bound.ALPHA


def test_that_check_fails_a_bound_that_is_too_bold(monkeypatch):
    monkeypatch.setattr(bound, "ALPHA", 0.3)
    assert share_wrong(25, 1) > 0.1


@pytest.mark.parametrize("flips", [[1] * 970, [1, 1, 4] * 300, [2] * 40])
@pytest.mark.parametrize("met", [0, 2])
def test_the_planned_exposure_proves_the_recall(flips, met):
    evidence = evidence_of(flips)
    exposure = evidence.exposure_for(0.97, met)
    evidence.sampled = met
    allowed = sum(flips) * 0.03 / 0.97
    assert evidence.most_missed(exposure) <= allowed < evidence.most_missed(0.99 * exposure)


@pytest.mark.parametrize(
    ("large_ones_looked_safe", "flips_each"), [(False, 1100 / 910), (True, 4900 / 1100)]
)
def test_pairs_with_many_flips_weigh_more_if_they_were_not_foreseen(
    large_ones_looked_safe, flips_each
):
    flips = np.array([1] * 900 + [20] * 10)
    evidence = evidence_of(flips, (flips == 1) | large_ones_looked_safe)
    pairs = evidence_of([1] * 910).most_missed(0.1)
    assert evidence.most_missed(0.1) == math.ceil(pairs * flips_each)


def test_nothing_is_bounded_before_a_flip_is_found():
    assert Evidence().most_missed(1.0) is None
    assert Evidence().exposure_for(0.97, 0) == math.inf


@pytest.mark.parametrize("left", [0, 10, 25])
def test_the_expected_exposure_is_that_of_samples_that_go_on_until_they_prove_the_recall(left):
    def evidence_with(met):
        return Evidence(flips=3000, pairs=3000, sampled=met)

    def final_exposure(seed):
        clocks = np.random.default_rng(seed).exponential(size=left)
        met = 0
        while np.sum(clocks < (exposure := evidence_with(met).exposure_for(0.97, 0))) > met:
            met += 1
        return exposure

    mean = np.mean([final_exposure(seed) for seed in range(RUNS)])
    assert evidence_with(0).expected_exposure(0.97, left, 0) == pytest.approx(mean, rel=0.15)


def test_no_sample_is_expected_to_prove_a_recall_that_is_not_there():
    evidence = Evidence(flips=3000, pairs=3000)
    assert evidence.expected_exposure(0.97, 200, 0) == math.inf
