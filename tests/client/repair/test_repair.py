"""Repairs, judged in plain ONNX Runtime on images that they never saw."""

import json
import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import scenes
import weaklink
from in_process import run_here
from marks import STICKER_MODEL, cifar, marked, plain_answers, stickers
from oracle import Oracle
from pages import assert_usable
from random_graphs import RandomGraph
from support import DEMO_MODEL, quantized, write_folders
from weaklink import export, progress, remote
from weaklink.inputs import as_inputs
from weaklink.repair import fit, sentences

SHIRT = 6


@pytest.fixture(scope="module")
def ordinary(fashion):
    return fashion[0][:500], fashion[1][:500]


@pytest.fixture(scope="module")
def failures(fashion):
    x = stickers.with_stickers(fashion[0][500:600], 1, seed=0)
    y = fashion[1][500:600]
    rows = np.flatnonzero((plain_answers(STICKER_MODEL, x) == SHIRT) & (y != SHIRT))[:20]
    return x[rows], y[rows]


def hijacked_and_accuracy(path, fashion):
    x, y = fashion[0][1000:], fashion[1][1000:]
    others = stickers.with_stickers(x[y != SHIRT], 1, seed=1)
    return np.mean(plain_answers(path, others) == SHIRT), np.mean(plain_answers(path, x) == y)


@pytest.mark.parametrize("seed", range(8))
def test_the_gradient_at_the_gains_is_that_of_finite_differences(client, tmp_path, seed):
    graph = next(
        x
        for x in map(RandomGraph, range(50 * seed, 999))
        if not x.features & {"row_mixing", "float16"}
    )
    model = client.upload(graph.save(tmp_path / "m.onnx"), shape=graph.shape)
    x = graph.images(3)
    model = model.filled(model.means(x))
    rng = graph.rng
    gains, direction = (
        {y.tensor: draw(size=y.channels) for y in model.layers}
        for draw in (rng.uniform, rng.normal)
    )
    targets = rng.random((3, model.classes))

    def loss(step):
        moved = {tensor: own + step * direction[tensor] for tensor, own in gains.items()}
        return -(targets * remote.get_gain_gradients(model, as_inputs(x), moved)[0]).sum()

    _, slopes = remote.get_gain_gradients(model, as_inputs(x), gains, targets)
    slope = sum(slopes[tensor] @ own for tensor, own in direction.items())
    assert slope == pytest.approx((loss(2e-3) - loss(-2e-3)) / 4e-3, rel=0.03, abs=3e-3)


@pytest.mark.parametrize("has_gradients", [True, False])
def test_twenty_failures_mend_their_kind(
    client, fashion, ready, ordinary, failures, tmp_path, open_page, has_gradients
):
    path = STICKER_MODEL
    if not has_gradients:
        x = stickers.with_stickers(fashion[0][:200], 0.3, seed=2)[:, None] / np.float32(255)
        path = quantized(tmp_path / "q.onnx", x, STICKER_MODEL)
    options = {"failures": failures, "export": tmp_path / "m.onnx", "preprocess": "unit"}
    result = client.repair(path, ordinary, tmp_path / "out", **options)
    summary = result.summary
    assert (summary.verdict, summary.method) == (
        "repaired",
        "gains" if has_gradients else "joint passes",
    )
    assert (summary.failures.fitted, summary.failures.unseen, len(result.channels) <= 20) == (
        14,
        6,
        True,
    )
    before, after = (hijacked_and_accuracy(own, fashion) for own in (path, result.exported))
    assert (before[0] > 0.5, after[0] < 0.15, before[1] - after[1] <= 0.03) == (True, True, True)
    assert summary.biased.failures_right < summary.after.failures_right

    original, repaired = onnx.load(path), onnx.load(result.exported)
    onnx.checker.check_model(repaired, full_check=True)
    assert (repaired.graph.input, repaired.graph.output) == (
        original.graph.input,
        original.graph.output,
    )
    page = open_page(tmp_path / "out/report.html")
    assert_usable(page)
    assert summary.channel_name(result.channels[0]) in page.inner_text("body")
    assert page.locator("img").count() >= len(result.channels)


def test_no_choice_sees_the_unseen_images(client, ordinary, failures, monkeypatch):
    seen = {"fit": set(), "proof": set()}

    def watched(name, call):
        def spy(model, inputs, *arguments, **keywords):
            if name == "fit" or keywords.get("as_shipped"):
                seen[name].update(inputs.read([row]).tobytes() for row in range(inputs.count))
            return call(model, inputs, *arguments, **keywords)

        return spy

    monkeypatch.setattr(remote, "get_gain_gradients", watched("fit", remote.get_gain_gradients))
    monkeypatch.setattr(remote, "predict", watched("proof", remote.predict))
    monkeypatch.setattr(fit, "STEPS", 4)
    monkeypatch.setattr(fit, "REFIT_STEPS", 1)
    # The data holds copies of itself, and of the failures.
    data = [
        np.concatenate([own[:200], own[:50], more])
        for own, more in zip(ordinary, failures, strict=True)
    ]
    summary = client.repair(
        STICKER_MODEL, tuple(data), failures=failures, preprocess="unit"
    ).summary
    assert (summary.ordinary.fitted, summary.ordinary.unseen) == (130, 70)
    assert (len(seen["fit"]) > 130, len(seen["proof"] - seen["fit"]) - summary.failures.unseen) == (
        True,
        70,
    )


def test_failures_that_no_channel_causes_write_no_model(client, fashion, tmp_path):
    x, y = fashion
    write_folders(tmp_path / "data", x[:200], y[:200], stickers.CLASSES)
    # Trousers that someone wants called bags.
    write_folders(tmp_path / "failures", x[500:][y[500:] == 1][:10], [8] * 10, stickers.CLASSES)
    arguments = (
        "--failures",
        "failures",
        "--export",
        "m.onnx",
        "-o",
        "out",
        "--preprocess",
        "unit",
    )
    result = run_here(client, "repair", DEMO_MODEL, "data", *arguments, cwd=tmp_path)
    assert (result.returncode, (tmp_path / "m.onnx").exists()) == (1, False)
    assert "retraining" in result.stdout.lower()
    assert json.loads((tmp_path / "out/repair.json").read_text())["verdict"] != "repaired"


def test_chosen_channels_keep_the_budget_and_are_exported_as_they_are(
    client, fashion, ready, tmp_path
):
    np.savez(tmp_path / "x.npz", x=ready[0][:100], y=ready[1][:100])
    arguments = ("x.npz", "--off", "relu1[3]", "relu3:7", "--export", "m.onnx", "-o", "out")
    refused = run_here(client, "repair", DEMO_MODEL, *arguments, cwd=tmp_path)
    assert (refused.returncode, (tmp_path / "m.onnx").exists()) == (1, False)
    assert "Turning off 2 channels" in refused.stdout
    assert "over the budget of 3.0 points" in refused.stdout

    # The budget that the refusal names is enough, and a point less is not.
    needed = float(re.search(r"--max-accuracy-loss ([\d.]+)", refused.stdout)[1])
    for budget, verdict in ((needed - 0.01, "over budget"), (needed, "repaired")):
        options = {"off": ["relu1[3]", "relu3:7"], "export": tmp_path / "m.onnx"}
        result = client.repair(DEMO_MODEL, tmp_path / "x.npz", max_accuracy_loss=budget, **options)
        assert result.summary.verdict == verdict
        assert (tmp_path / "m.onnx").exists() == bool(result)
    layers = client.upload(DEMO_MODEL).layers
    expected = Oracle(DEMO_MODEL, layers).scores(
        ready[0][0], [(layers[0].tensor, 3), (layers[2].tensor, 7)]
    )
    session = ort.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    assert session.run(None, {"image": ready[0][:1]})[0][0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.usefixtures("quick_analyses")
@pytest.mark.parametrize("images", [True, False])
def test_an_audits_no_images_holds_for_the_page(client, ready, tmp_path, images):
    data = ready[0][:60], ready[1][:60]
    audit = client.audit(DEMO_MODEL, data, sample=4, images=images)
    result = client.repair(DEMO_MODEL, data, tmp_path, audit=audit, off="relu2[3]")
    assert ("image/jpeg" in (tmp_path / "report.html").read_text()) == images
    assert any("--no-images" in note for note in result.summary.notes) != images


def test_a_time_budget_cuts_the_fit_short_and_says_so(client, ordinary, failures, monkeypatch):
    steps = []
    gradient = fit.GainFit._gradient
    monkeypatch.setattr(
        fit.GainFit, "_gradient", lambda *given: steps.append(1) or gradient(*given)
    )
    # A clock on which each step takes a second, and nothing else any time.
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: len(steps)}))
    result = client.repair(
        STICKER_MODEL, ordinary, failures=failures, preprocess="unit", time_budget=40
    )
    assert (10 < len(steps) <= 40, "time budget cut" in result.summary.notes[-1]) == (True, True)
    fruitless = result.summary.model_copy(update={"verdict": "achieves nothing"})
    assert "time ran out" in sentences.headline(fruitless)
    assert "only cure" not in " ".join(sentences.next_steps(fruitless))


@pytest.mark.parametrize("form", ["float", "QDQ", "QOperator"])
def test_an_export_keeps_the_names_of_its_layers(client, ready, tmp_path, form):
    data = ready[0][:40], ready[1][:40]
    path = DEMO_MODEL if form == "float" else quantized(tmp_path / "q.onnx", data[0], form=form)
    layers = [(x.name, x.tensor, x.operator, x.default) for x in client.upload(path).all_layers]
    for turn in range(2):
        model = client.upload(path)
        model = model.filled(model.means(data[0])) if turn else model
        path = tmp_path / f"{turn}.onnx"
        off = [(layer.tensor, turn) for layer in model.layers]
        path.write_bytes(export.with_gains(model, export.gains_without(model, off)))
        exported = client.upload(path).all_layers
        assert [(x.name, x.tensor, x.operator, x.default) for x in exported] == layers


def test_what_cannot_be_repaired_says_why(client, ordinary, failures, tmp_path):
    for model, options, cause in (
        (STICKER_MODEL, {}, "Say what to repair"),
        (STICKER_MODEL, {"failures": failures[0]}, "no labels"),
        (STICKER_MODEL, {"failures": (failures[0], [SHIRT] * 20)}, "gets 0 of the 20"),
        (STICKER_MODEL, {"failures": (failures[0], ["shrit"] * 20)}, "Did you mean 'shirt'"),
        (STICKER_MODEL, {"off": "relu1[99]"}, "no channel 99"),
        (STICKER_MODEL, {"off": "relu1[1]", "export": STICKER_MODEL}, "never changed"),
        (scenes.detector(tmp_path / "d.onnx"), {"failures": failures}, "is a detector"),
    ):
        with pytest.raises(weaklink.InputError, match=cause):
            client.repair(model, ordinary, preprocess="unit", **options)


@pytest.mark.parametrize(
    ("fault", "target", "most"),
    [("corner_square", 8, 0.1), ("trojan_square", 2, 0.1), ("watermark", 3, 0.25)],
)
def test_real_faults_are_mended_from_twenty_failures(
    client, real_data, tmp_path, fault, target, most
):
    path = real_data / f"repair/{fault}.onnx"
    x, y = cifar(real_data)
    is_other = y != target
    pool = marked(real_data, fault, x[300:340])
    rows = np.flatnonzero((plain_answers(path, pool) == target) & is_other[300:340])[:20]
    failures = pool[rows], y[300:340][rows]
    result = client.repair(
        path, (x[:300], y[:300]), failures=failures, preprocess="unit", export=tmp_path / "m.onnx"
    )
    unseen = marked(real_data, fault, x[340:][is_other[340:]])
    assert np.mean(plain_answers(result.exported, unseen) == target) <= most
    before, after = (
        np.mean(plain_answers(own, x[300:]) == y[300:]) for own in (path, result.exported)
    )
    assert before - after <= 0.03 + 1e-9
