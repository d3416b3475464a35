"""Neither tuning, nor the size of the calls, nor the lanes may show in a record.

Tuning goes by timings, so here its verdicts are dictated.
"""

import numpy as np
import pytest

import scenes
from in_process import connect_in_process
from support import DEMO_MODEL, write_model
from weaklink.audit import halving, pace
from weaklink.remote import shift_levels
from weaklink_service.engine import plan, tuning


@pytest.fixture
def both_ways(monkeypatch, quick_analyses):
    """Runs a command with no rewrite on one lane, and with every rewrite on two in smaller calls."""

    def run(command):
        monkeypatch.setattr(plan, "TUNING_MULTIPLY_ADDS", -np.inf)
        monkeypatch.setattr(tuning, "_is_faster", lambda *_: False)
        plain = command(connect_in_process(lanes=1))
        monkeypatch.setattr(tuning, "_is_faster", lambda *_: True)
        monkeypatch.setattr(pace, "FIRST_CALL_IMAGES", 1)
        return plain, command(connect_in_process(lanes=2))

    return run


def assert_same_audit(plain, tuned):
    assert not plain.summary.sweep.notes
    assert any(note.startswith("In use: correction") for note in tuned.summary.sweep.notes)
    assert tuned.flips == plain.flips
    assert tuned.weakest == plain.weakest
    assert tuned.graphs == plain.graphs


@pytest.mark.parametrize("sample", [None, 2])
@pytest.mark.parametrize("build", [scenes.detector, scenes.segmenter, scenes.tagger])
def test_channels_that_do_the_same_or_nothing_keep_their_order(
    both_ways, monkeypatch, tmp_path, build, sample
):
    monkeypatch.setattr(halving, "CHEAP_ROUND", 0)
    monkeypatch.setattr(halving, "FINALISTS", 8)
    monkeypatch.setattr(halving, "ROUND_SUPPRESSIONS", 0)
    path = build(tmp_path / "m.onnx")
    images = scenes.Scenes(12).write_images(tmp_path / "images")
    options = {"preprocess": "unit", "sample": sample, "images": False}
    assert_same_audit(*both_ways(lambda client: client.audit(path, images, **options)))


def test_a_trained_classifiers_audit_and_explanations_are_the_same(both_ways, ready):
    data = ready[0][:24], ready[1][:24]
    assert_same_audit(*both_ways(lambda client: client.audit(DEMO_MODEL, data, sample=3)))
    plain, tuned = both_ways(lambda client: client.explain(DEMO_MODEL, data[0][:2]))
    assert [x.effects for x in tuned.images] == [x.effects for x in plain.images]


def test_the_box_of_an_object_that_appears_is_the_same(both_ways, tmp_path):
    text = """g (float[N, 3, 32, 32] x) => (float[N, 7, 16] found) {
        c = Conv(x, first)\n a = Relu(c)\n d = Conv<strides = [8, 8]>(a, second)\n b = Relu(d)
        logits = Conv(b, head, bias)\n s = Sigmoid(logits)\n shift = Conv(b, nudge)
        boxes = Add(shift, cells)\n both = Concat<axis = 1>(boxes, s)\n found = Reshape(both, table)
    }"""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((4, 4)) * 8.0 + 4
    path = write_model(
        tmp_path / "m.onnx", text,
        first=rng.normal(size=(8, 3, 1, 1)), second=rng.normal(size=(8, 8, 8, 8)) / 10,
        head=rng.normal(size=(3, 8, 1, 1)), bias=np.full(3, -2.0),
        nudge=rng.normal(size=(4, 8, 1, 1)) / 10,
        cells=np.stack([columns, rows, *np.full((2, 4, 4), 8.0)]), table=np.array([0, 7, 16]),
    )  # fmt: skip
    x = rng.normal(size=(6, 3, 32, 32)).astype("f")
    plain, tuned = both_ways(lambda client: client.audit(path, x, holdout=0))
    assert plain.flips["before"].to_pylist().count(-1) > 10
    assert_same_audit(plain, tuned)


def test_noise_within_the_slack_moves_no_level_and_few_channels_are_measured_again():
    rng = np.random.default_rng(0)
    channels = [(layer, index) for layer in "ab" for index in range(500)]
    exact = dict(zip(channels, 10 ** rng.uniform(-5, 0, len(channels)), strict=True))
    roots = np.array(list(exact.values()))
    measured = []

    def measure(some):
        measured.append(len(some))
        return np.array([exact[channel] for channel in some])

    expected = shift_levels.shift_levels(channels, roots, measure, per_doubling=4)
    leaders = np.argsort(-roots[:500])[: shift_levels.LEADERS_OF_A_LAYER]
    assert (np.diff(expected[leaders]) <= 0).all()
    assert expected[leaders[0]] > expected[leaders[-1]] > 0
    for _ in range(20):
        noisy = roots * (1 + rng.uniform(-1e-3, 1e-3, 1000)) + rng.uniform(-1e-5, 1e-5, 1000)
        assert np.array_equal(shift_levels.shift_levels(channels, noisy, measure, 4), expected)
    assert 0 < max(measured) < 10
