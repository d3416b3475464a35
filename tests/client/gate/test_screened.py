"""A screened audit that missed the very flips that matter gets no verdict that the exact one would not.

Each record here is an exact audit's, with some flips hidden and a bound that allows for just those.
"""

import dataclasses

import numpy as np
import pytest

import gate_errors
from weaklink import Audit
from weaklink.audit.schema import Screening
from weaklink.gate.evidence import Evidence
from weaklink.gate.missed_flips import placed

HOW_TO_SETTLE = "without --screen"


def without(record, is_hidden):
    """Hides some flips, and does not say so."""
    return dataclasses.replace(record, flips=record.flips.filter(~is_hidden))


def screened(record, missed, recall_bound=1.0):
    screen = Screening(
        share_run=0.2,
        share_of_cost=0.3,
        confidence=0.95,
        recall_bound=recall_bound,
        missed_bound=missed,
        exact_channels=[],
    )
    sweep = record.summary.sweep.model_copy(update={"screen": screen})
    return dataclasses.replace(record, summary=record.summary.model_copy(update={"sweep": sweep}))


def finding(record, rule="", against=None, **rules):
    if against:
        rules["against"] = Audit(gate_errors.renamed(against))
    return next(x for x in Audit(record).check(**rules).findings if x.rule.startswith(rule))


@pytest.fixture(scope="module")
def exact(short_audit):
    return short_audit.record


@pytest.fixture(scope="module")
def flips(exact):
    return Evidence(exact).flips


def of_the_worst(record):
    worst = Evidence(record).worst_channel
    table = record.flips
    in_layer = table["layer"].to_numpy() == worst["layer"]
    return in_layer & (table["channel"].to_numpy() == worst["channel"])


def of_the_nearest_pair(record, flips):
    pair = record.summary.confusions.feature_level[0]
    return pair, (flips.before == pair.label) & (flips.after == pair.other)


def one_for_each_image(flips, is_wanted):
    return np.isin(np.arange(len(flips)), np.flatnonzero(is_wanted)[first(flips.image[is_wanted])])


def first(values):
    return np.unique(values, return_index=True)[1]


def test_missed_flips_go_to_the_heaviest_images_that_have_room():
    room = np.array([1, 2, 0, 1, 1])
    weights = np.array([1, 2, 3, 1, 1])
    assert placed(3, room, weights, np.arange(5) == 3).tolist() == [0, 2, 0, 1, 0]
    assert placed(9, room, weights).tolist() == room.tolist()


def test_the_worst_channels_missed_flips_are_allowed_for(exact):
    drop = Evidence(exact).worst_channel["drop"]
    rule = {"max_channel_drop": drop - 1e-4}
    is_hidden = of_the_worst(exact) & (exact.flips["harm"].to_numpy() > 0)
    is_hidden[np.flatnonzero(is_hidden)[1:]] = False
    hiding = without(exact, is_hidden)
    assert finding(exact, **rule).status == "failed"
    assert finding(hiding, **rule).passed

    doubted = finding(screened(hiding, 1), **rule)
    assert doubted.undecided
    assert HOW_TO_SETTLE in doubted.detail
    assert finding(screened(hiding, 0, recall_bound=0.99), **rule).undecided
    sure = finding(screened(hiding, 1), max_channel_drop=drop + 1e-3)
    assert sure.passed
    assert "screened" in sure.detail
    assert finding(screened(exact, 50), **rule).status == "failed"


def test_the_ranking_fails_no_channel_whose_corrections_may_have_been_missed(exact):
    weakest = exact.summary.weakest
    first = weakest.ranking[0].model_copy(
        update={"drop": 0.5, "interval": (0.49, 0.51), "images": 200}
    )
    summary = exact.summary.model_copy(
        update={"weakest": weakest.model_copy(update={"ranking": [first]})}
    )
    ranked = dataclasses.replace(exact, summary=summary)
    assert finding(screened(ranked, 1), max_channel_drop=0.4).status == "failed"
    assert finding(screened(ranked, 20), max_channel_drop=0.4).undecided


def test_a_protected_pair_allows_for_one_more_image_with_each_missed_flip(exact, flips):
    pair, is_of_pair = of_the_nearest_pair(exact, flips)
    is_hidden = is_of_pair & np.isin(flips.image, np.unique(flips.image[is_of_pair])[:2])
    hiding = without(exact, is_hidden)

    def statuses(record):
        limits = np.linspace(0, 0.9, 31).tolist()
        rules = ([{"from": pair.label, "to": pair.other, "max_share": x}] for x in limits)
        return np.array([finding(record, protect=rule).status for rule in rules])

    true, naive, wary = map(statuses, (exact, hiding, screened(hiding, 2)))
    assert ((naive == "passed") & (true != "passed")).any()
    assert np.array_equal(wary == "passed", true == "passed")
    assert np.array_equal(wary == "failed", naive == "failed")


def test_a_collapse_must_be_far_off_even_with_the_missed_flips(exact):
    collapse = exact.summary.weakest.collapse

    def status(least, missed):
        return finding(screened(exact, missed), min_collapse_channels=least).status

    assert finding(exact, min_collapse_channels=collapse - 1).passed
    assert status(collapse - 1, 1) == "undecided"
    assert status(collapse + 1, 1) == "failed"
    assert status(2, 1) == "passed"
    # So many flips of one channel would be a collapse.
    assert status(2, exact.summary.counts.swept) == "undecided"


@pytest.mark.parametrize("rule", ["images that the worst", "images that any", "class pairs"])
def test_a_comparison_allows_for_the_missed_flips_of_either_side(exact, flips, rule):
    is_violation = flips.kind == 0
    is_news = {
        "images that the worst": of_the_worst(exact) & is_violation,
        "images that any": is_violation,
        "class pairs": of_the_nearest_pair(exact, flips)[1] & is_violation,
    }[rule]
    is_news = one_for_each_image(flips, is_news)
    # The sound model has no violation, and the worse one has these.
    sound = without(exact, is_violation)
    worse = without(exact, is_violation & ~is_news)
    missed = int(is_news.sum())

    def status(new, old):
        rules = {"fragility_tolerance": 0.02, "false_alarm_rate": 0.5}
        return finding(new, f"against: {rule}", old, **rules).status

    assert status(worse, sound) == "failed"
    assert status(sound, sound) == "passed"
    assert status(screened(sound, missed), sound) == "undecided"
    assert status(screened(sound, missed), screened(sound, missed)) == "undecided"
    assert status(worse, screened(sound, missed)) == "undecided"
    assert status(screened(worse, missed), sound) == "failed"
    assert status(screened(sound, 1), screened(sound, 1)) == "passed"
