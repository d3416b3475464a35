"""The worst single channels, from a few swept images and a race over the rest."""

import json

import numpy as np
import pytest
from scipy import special

from oracle import Oracle
from quick import brief_analyses
from support import DEMO_MODEL, flip_set
from weaklink import remote
from weaklink.audit import halving, ranking, steps
from weaklink.audit.halving import CHEAP_ROUND
from weaklink.statistics import difference_interval

pytestmark = pytest.mark.usefixtures("quick_analyses")


@pytest.fixture(scope="module")
def data(ready):
    """Class 0 is three times as common as the others, so that weights matter."""
    x, y = ready
    rows = np.concatenate([np.flatnonzero(y == k)[: 30 if k else 90] for k in range(10)])
    return x[rows], y[rows]


@pytest.fixture(scope="module")
def full(client, data, shared):
    def audit(folder):
        with brief_analyses():
            client.audit(DEMO_MODEL, data, folder, images=False)

    return shared.audit("imbalanced", audit)


@pytest.fixture(autouse=True)
def narrow_field(monkeypatch):
    """The demo model is so cheap that every channel would stay."""
    monkeypatch.setattr(halving, "CHEAP_ROUND", 0)


def drops_of(audit):
    return {(x["layer"], x["channel"]): x["drop"] for x in audit.channels().to_pylist()}


def test_a_shift_is_the_change_in_the_clean_classs_log_probability(client, ready):
    model = client.upload(DEMO_MODEL)
    x = ready[0][:3]
    oracle = Oracle(DEMO_MODEL, model.layers)
    shifts = model.shifts(x)
    for row, image in enumerate(x):
        clean = special.log_softmax(oracle.scores(image))
        for layer in model.layers:
            off = [oracle.scores(image, [(layer.tensor, index)]) for index in range(layer.channels)]
            expected = special.log_softmax(off, axis=1)[:, clean.argmax()] - clean.max()
            assert shifts[layer.tensor][row] == pytest.approx(expected, abs=1e-3)
    first = model.layers[0]
    (only,) = model.shifts(x, [(first.name, 3)]).values()
    assert only[:, 3] == pytest.approx(shifts[first.tensor][:, 3], abs=1e-3)
    assert not np.delete(only, 3, axis=1).any()


def test_a_full_sweeps_ranking_is_its_table_of_channels(full):
    leaders = full.weakest.ranking
    assert [(x.channel, x.drop) for x in leaders] == list(drops_of(full).items())[: len(leaders)]
    assert {x.images for x in leaders} == {full.summary.counts.swept}


def test_a_few_swept_images_find_the_worst_channel_and_give_exact_drops(
    client, data, full, tmp_path, open_page
):
    audit = client.audit(DEMO_MODEL, data, tmp_path, sample=4)
    leaders = audit.weakest.ranking
    exact = drops_of(full)
    assert leaders[0].drop == pytest.approx(full.weakest.max_drop)
    assert len(leaders) == halving.FINALISTS
    # The other finalists may have retired, and then have their drops on fewer images.
    podium = leaders[: halving.PODIUM]
    assert [x.drop for x in podium] == pytest.approx([exact[x.channel] for x in podium])
    assert {x.images for x in podium} == {288}
    assert all(x.interval[0] < x.drop < x.interval[1] for x in leaders)
    assert audit.weakest.channels[0] == leaders[0].channel
    assert audit.weakest.max_drop == leaders[0].drop
    # Only the channels that a class depends on come from the sweep.
    for own, whole in zip(audit.summary.per_class, full.summary.per_class, strict=True):
        assert own.model_dump(exclude={"depends_on"}) == whole.model_dump(exclude={"depends_on"})

    # The dictionary still comes from the swept images alone.
    swept = {x["image"] for x in audit.images.to_pylist() if x["split"] == "swept"}
    assert len(swept) == 4
    assert flip_set(audit) == {flip for flip in flip_set(full) if flip[0] in swept}
    saved = json.loads((tmp_path / "audit.json").read_text())["weakest"]["ranking"][0]
    assert saved.keys() == {"channel", "drop", "images", "interval"}
    assert "measured on 288 in all" in open_page(tmp_path / "report.html").inner_text("body")


def test_a_finalist_retires_only_if_enough_others_are_clearly_ahead():
    generator = np.random.default_rng(0)

    def retirements(drops, images=80):
        harms = generator.random((300, len(drops), images)) < np.array(drops)[:, None]
        return np.mean([halving.is_outclassed(x.astype(float)) for x in harms], axis=0)

    assert retirements([0.4] * 6 + [0.05])[-1] > 0.95
    assert not retirements([0.4] * 5 + [0.05, 0.05])[:5].any()
    assert retirements([0.9] * 5 + [0.1, 0.1])[-2:].mean() < 0.13
    assert retirements([0.2] * 12).mean() < 0.08
    assert not retirements([0.9] * 6 + [0], images=40).any()


def test_a_retired_finalist_keeps_its_place_and_the_drop_that_it_had(
    client, data, full, monkeypatch
):
    # No channel of the demo model leads clearly on so few images.
    monkeypatch.setattr(halving, "CLEAR_LEAD", 0.9)
    monkeypatch.setattr(halving, "PODIUM", 2)
    leaders = client.audit(DEMO_MODEL, data, sample=4, images=False).weakest.ranking
    assert len(leaders) == halving.FINALISTS
    assert [x.drop for x in leaders] == sorted((x.drop for x in leaders), reverse=True)
    assert halving.FEWEST_TO_RETIRE <= min(x.images for x in leaders) < 288
    stayed = {x.channel: x.drop for x in leaders if x.images == 288}
    assert stayed == pytest.approx({channel: drops_of(full)[channel] for channel in stayed})
    assert max(stayed.values()) == pytest.approx(full.weakest.max_drop)


def test_a_cheap_model_keeps_a_wide_field_and_loses_none(client, data, full, monkeypatch):
    monkeypatch.setattr(halving, "CHEAP_ROUND", CHEAP_ROUND)
    leaders = client.audit(DEMO_MODEL, data, sample=4, images=False).weakest.ranking
    assert {x.channel for x in leaders[:8]} >= set(list(drops_of(full))[:6])


def test_a_ranking_stops_at_its_limit_and_is_not_measured_twice(
    client, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(ranking, "MOST_IMAGES", 100)
    monkeypatch.setattr(steps, "MOST_IMAGES", 100)
    first = client.audit(DEMO_MODEL, data, tmp_path, sample=10, images=False)
    assert first.weakest.ranking[0].images == 100
    assert first.summary.clean.images == 360
    monkeypatch.setattr(remote, "sweep_rows", None)
    assert (
        client.audit(DEMO_MODEL, data, tmp_path, sample=10, images=False).weakest == first.weakest
    )


def test_the_gate_fails_on_a_ranked_channel_and_never_clears_a_dropped_one(
    client, data, full, monkeypatch
):
    worst = full.weakest.max_drop
    audit = client.audit(DEMO_MODEL, data, sample=10, images=False)
    assert audit.check(max_channel_drop=worst - 0.01).status == "failed"
    assert audit.check(max_channel_drop=worst + 0.01).status == "undecided"

    # With the best channels kept and the worst dropped, the ranking shows no harm at all.
    backwards = halving.by_promise
    monkeypatch.setattr(ranking, "by_promise", lambda *known: backwards(*known)[::-1])
    misled = client.audit(DEMO_MODEL, data, sample=10, images=False)
    assert misled.weakest.max_drop < worst / 2
    assert not misled.check(max_channel_drop=worst - 0.01).passed


@pytest.mark.parametrize(("lost", "gained", "images"), [(0.3, 0.05, 40), (0.04, 0.03, 300)])
def test_a_drops_interval_covers_the_truth(lost, gained, images):
    draws = np.random.default_rng(0).multinomial(images, [lost, gained, 1 - lost - gained], 1000)
    intervals = [difference_interval(a / images, b / images, images) for a, b, _ in draws]
    assert 0.93 < np.mean([low <= lost - gained <= high for low, high in intervals]) < 0.99
