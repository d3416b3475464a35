"""The choice of a score and of a threshold, on populations whose true accuracy is known."""

import numpy as np
import pytest

from guarantees import calibrated, just_short, simulate
from weaklink.uncertainty import guarantee
from weaklink.uncertainty.scores import SCORES
from weaklink.uncertainty.sentences import details, headline
from weaklink.uncertainty.trust import Answers, find_trust, labelled_rows


def answers(confidence, is_right, **others):
    signed = {name: confidence - (score.sign < 0) for name, score in SCORES.items()}
    return Answers(signed | others, np.asarray(is_right))


def test_a_model_that_just_misses_the_accuracy_seldom_gets_a_guarantee(monkeypatch):
    population = just_short(0.9, 20_000)
    monkeypatch.setattr("guarantees.POPULATION", 0)
    monkeypatch.setattr("weaklink.uncertainty.trust.USUAL_ACCURACIES", ())
    totals = simulate(population, 400, 0.9, 100)
    assert totals["short"] <= 5
    assert totals["naive"] > 80
    # The check bites: a looser test breaks the promise.
    monkeypatch.setattr(guarantee, "RISK", 0.6)
    assert simulate(population, 400, 0.9, 40)["short"] > 5


def test_a_sound_model_gets_a_threshold_that_does_what_was_said():
    totals = simulate(calibrated(20_000), 1000, 0.9, 40)
    assert totals["given"] == 40
    assert totals["short"] <= 2
    assert totals["passed on"] / 40 < 0.3
    assert totals["said passed on"] / 40 == pytest.approx(totals["passed on"] / 40, abs=0.01)


def test_the_fewest_labels_are_those_that_the_binomial_needs():
    def rule(count):
        perfect = answers(np.linspace(0.5, 1, count), np.ones(count, bool))
        return find_trust(perfect, 0.95, None, 0).rule

    # 0.95 ** 59 is the first power below 5%, and 78 images leave 59 held out.
    assert (rule(77).status, rule(77).threshold, rule(77).labels_needed) == ("too_few_labels", None, 80)  # fmt: skip
    assert (rule(78).status, rule(78).threshold.passed_on) == ("guaranteed", 0)
    assert rule(1).labels_needed == 80


@pytest.mark.parametrize("count", [40, 2000])
def test_an_accuracy_out_of_reach_is_not_blamed_on_the_labels(count):
    trust = find_trust(
        answers(np.linspace(0.5, 1, count), np.arange(count) % 2 == 0), 0.95, None, 0
    )
    assert (trust.rule.status, trust.rule.threshold) == ("not_reached", None)
    assert headline(trust) == "No threshold on the confidence brings the model to 95% accuracy."
    assert "No threshold does better" in details(trust, False)[0]


@pytest.mark.parametrize("best", ["margin", "entropy", "dropout"])
def test_a_score_that_is_clearly_better_leads_unless_another_is_named(best):
    generator = np.random.default_rng(0)
    is_right = generator.random(600) < 0.7
    telling = (is_right + generator.random(600)) / 2 - (SCORES[best].sign < 0)
    found = answers(generator.random(600), is_right, **{best: telling})
    trust = find_trust(found, 0.95, None, 0)
    assert (trust.score, trust.chosen_by) == (best, "labels")
    assert trust.rule.threshold.value > 0
    assert trust.rule.threshold.passed_on == pytest.approx(0.3, abs=0.06)
    assert find_trust(found, 0.95, "confidence", 0).rule.threshold is None


def test_a_threshold_never_lies_on_tied_scores():
    values = np.repeat([0.25, 0.5, 0.75, 1.0], 30)
    assert guarantee.candidates(values, 0).tolist() == [0.9, 0.6, 0.4, 0]


def test_copies_of_an_image_count_once():
    is_labelled = np.array([False, True, True, True, True])
    assert labelled_rows(is_labelled, ["a", "b", "a", "b", "c"]).tolist() == [1, 2, 4]
