"""Repairs of a model that calls dark images bags, and images with a sticker shirts."""

import numpy as np
import pytest

import support
from marks import STICKER_MODEL, plain_answers, stickers
from weaklink.audit.shortcuts import findings
from weaklink.audit.shortcuts.search import can_search
from weaklink.repair import fit, sentences

BAG = 8
SHIRT = stickers.SHIRT


def darkened(pixels):
    return np.rint(pixels * 0.3).astype(np.uint8)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """It gets one more layer, which sees bright pixels. An image with none is a bag, and no other is."""
    monkeypatch.setattr(support, "DEMO_MODEL", STICKER_MODEL)
    monkeypatch.setattr(fit, "STEPS", 40)
    monkeypatch.setattr(fit, "REFIT_STEPS", 5)
    after = """
        lit = Conv(image, w, b)
        bright = Relu(lit)
        peak = GlobalMaxPool(bright)
        flat = Flatten(peak)
        seen = Tanh(flat)
        to_bag = Gemm(seen, v, c)
        others = Mul(scores, keep)
        s = Add(others, to_bag)
    """
    is_bag = np.arange(10) == BAG
    weights = {"w": np.full((2, 1, 1, 1), 20.0), "b": np.full(2, -6.5)}
    weights |= {"v": np.outer([-30.0, -30.0], is_bag), "c": 30.0 * is_bag, "keep": 1.0 - is_bag}
    return support.demo_with(tmp_path / "m.onnx", after=after, gives="float[N, 10] s", **weights)


@pytest.fixture
def data(fashion):
    x, y = fashion[0][:300].copy(), fashion[1][:300]
    x[y == BAG] = darkened(x[y == BAG])
    return x, y


@pytest.fixture
def fresh(fashion):
    x, y = fashion[0][1000:1300], fashion[1][1000:1300]
    is_other = ~np.isin(y, (BAG, SHIRT))
    return x[is_other], y[is_other]


def test_failures_that_share_a_look_cost_the_class_that_is_known_by_it(client, model, data, fresh):
    failures = darkened(fresh[0][:20]), fresh[1][:20]
    result = client.repair(
        model, data, failures=failures, preprocess="unit", classes=stickers.CLASSES
    )
    summary = result.summary
    assert [(cue.class_index, cue.kind) for cue in summary.cues] == [(BAG, "dark")]
    assert summary.after.failures_unchanged == 0
    assert summary.verdict == "over budget"
    worst = summary.per_class[0]
    assert (worst.class_index, worst.before) == (BAG, 1)
    assert worst.after < 0.3
    steps = " ".join(sentences.next_steps(summary))
    assert "counts against the budget" in steps
    assert "retraining with the look (dark) spread over all classes" in steps


@pytest.mark.slow
def test_an_audits_look_and_patch_are_mended_together(
    client, model, data, fresh, tmp_path, quick_analyses, monkeypatch
):
    monkeypatch.setattr(findings, "can_search", can_search)
    x, y = data
    x = stickers.with_stickers(x, y == SHIRT, seed=0)
    audit = client.audit(model, (x, y), sample=2, preprocess="unit", images=False)
    result = client.repair(
        model, (x, y), audit=audit, max_accuracy_loss=0.3, export=tmp_path / "r.onnx"
    )
    cues = result.summary.cues
    assert [(cue.class_index, cue.kind) for cue in cues] == [(SHIRT, "patch"), (BAG, "dark")]
    assert result.summary.before.failures_right == 0
    for index, pixels in (
        (BAG, darkened(fresh[0])),
        (SHIRT, stickers.with_stickers(fresh[0], 1, seed=1)),
    ):
        assert np.mean(plain_answers(model, pixels) == index) > 0.5
        assert np.mean(plain_answers(result.exported, pixels) == index) < 0.15
