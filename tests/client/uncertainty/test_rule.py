"""The rule as a user meets it: in their own program, in the terminal, and on the page."""

import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import scenes
import weaklink
from pages import assert_usable
from support import run, write_model

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 6, (400, 3)).astype("f")
NOISY_X = X + RNG.normal(0, 1, X.shape)
# Each has its last nodes, its outputs, and the noisy labels that suit it.
THREE = NOISY_X.argmax(axis=1)
LEAD = NOISY_X[:, 0] - NOISY_X[:, 1]
HEADS = {
    "logits": ("y = MatMul(a, w)", "float[N, 3] y", THREE),
    "softmax": ("z = MatMul(a, w)\n y = Softmax(z)", "float[N, 3] y", THREE),
    "quantized": ("z = MatMul(a, w)\n q = QuantizeLinear(z, bar, zero)\n y = DequantizeLinear(q, bar, zero)", "float[N, 3] y", THREE),
    "lowest wins": ("y = MatMul(a, minus)\n d = ArgMin<axis = 1>(y)", "float[N, 3] y, int64[N, 1] d", THREE),
    "one logit": ("y = MatMul(a, lead)", "float[N, 1] y", LEAD > 0),
    "one sigmoid": ("z = MatMul(a, lead)\n y = Sigmoid(z)", "float[N, 1] y", LEAD > 0),
    "cut logit": ("y = MatMul(a, lead)\n d = Greater(y, bar)", "float[N, 1] y, bool[N, 1] d", LEAD > 0.3),
    "cut sigmoid": ("z = MatMul(a, lead)\n y = Sigmoid(z)\n d = Greater(y, bar)", "float[N, 1] y, bool[N, 1] d", LEAD > -0.85),
}  # fmt: skip
WEIGHTS = {"w": np.eye(3), "minus": -np.eye(3), "lead": [[1.0], [-1], [0]], "bar": 0.3, "zero": np.uint8(0)}  # fmt: skip


def model_of(folder, head):
    body, outputs, _ = HEADS[head]
    weights = {name: values for name, values in WEIGHTS.items() if f", {name}" in body}
    text = f"g (float[N, 3] x) => ({outputs}) {{ a = Relu(x)\n {body} }}"
    return write_model(folder / "m.onnx", text, **weights)


@pytest.mark.parametrize(
    ("head", "score"),
    [(head, "confidence") for head in HEADS]
    + [("logits", "margin"), ("softmax", "log_margin"), ("softmax", "entropy")],
)
def test_the_printed_code_passes_on_the_same_images(client, tmp_path, head, score):
    model = model_of(tmp_path, head)
    data = X, HEADS[head][2].astype(int)
    result = client.uncertainty(model, data, accuracy=0.9, rank_by=score, passes=2)
    outputs = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(["y"], {"x": X})[0]  # fmt: skip
    rows = result.least_trusted.to_pylist()
    assert rows[0]["passed_on"]
    assert not rows[-1]["passed_on"]
    code = compile(result.trust.code, "rule", "exec")
    for row in rows:
        names = {"np": np, "output": outputs[row["row"]]}
        exec(code, names)
        assert names["score"] == pytest.approx(row[score], abs=1e-5)
        assert names["pass_on"] == row["passed_on"]


def test_the_code_for_dropout_drops_the_same_channels(client, tmp_path):
    model = model_of(tmp_path, "logits")
    sure = X.argmax(axis=1)
    same = {"passes": 8, "rate": 0.4, "seed": 5}
    variances = client.uncertainty(model, (X, None), **same).images
    sure[[int(name) for name in variances["image"][:60].to_pylist()]] += 1
    result = client.uncertainty(model, (X, sure % 3), **same)
    assert result.trust.score == "dropout"
    rows = result.least_trusted.to_pylist()
    for row in rows[0], rows[-1]:
        names = {"client": client, "model": model, "image": X[row["row"]]}
        exec(result.trust.code, names)
        assert names["score"] == pytest.approx(row["dropout"])
        assert names["pass_on"] == row["passed_on"] == (row is rows[0])


@pytest.mark.slow
def test_a_rerun_may_name_another_accuracy(tmp_path, open_page):
    model_of(tmp_path, "logits")
    np.savez(tmp_path / "data.npz", x=X, y=THREE)
    command = ["uncertainty", "m.onnx", "data.npz", "--passes=2", "-o", "out"]
    first = run(*command, "--accuracy=99.9%", cwd=tmp_path)
    assert "too few labels to guarantee 99.9% accuracy. It would take about" in first.stdout
    second = run(*command, "--accuracy=0.9", cwd=tmp_path)
    rule = json.loads((tmp_path / "out/uncertainty.json").read_text())["trust"]["rule"]
    assert (rule["accuracy"], rule["status"]) == (0.9, "guaranteed")
    assert f"pass_on = score < {rule['threshold']['value']}\n" in second.stdout
    page = open_page(tmp_path / "out/report.html")
    assert page.inner_text("h1").startswith("For 90% accuracy, pass an image on to a person if")
    assert_usable(page)


@pytest.mark.parametrize(("given", "advice"), [(95, "such as 0.95 or 95%"), ("100%", "99.9%")])
def test_an_impossible_accuracy_is_refused(client, given, advice):
    with pytest.raises(weaklink.InputError, match=advice):
        client.uncertainty("m.onnx", (X, THREE), accuracy=given)


def test_without_labels_the_confidence_leads_and_nothing_is_promised(client, tmp_path):
    result = client.uncertainty(model_of(tmp_path, "logits"), (X, None), passes=2)
    assert (result.trust.score, result.trust.rule, result.trust.code) == ("confidence", None, "")
    confidence = np.exp(X.max(axis=1)) / np.exp(X).sum(axis=1)
    assert result.least_trusted["confidence"].to_pylist() == pytest.approx(np.sort(confidence))
    assert "There are no labels" in result._repr_html_()


def test_no_images_keeps_the_pictures_out_of_the_page_and_the_maps(client, tmp_path):
    model = scenes.segmenter(tmp_path / "m.onnx")
    images = list(map(Image.fromarray, scenes.Scenes(2).pixels))
    for shown in True, False:
        # With next to no dropout, a map's picture shows only what lies beneath it.
        client.uncertainty(model, images, tmp_path / "out", preprocess="unit", passes=2, rate=1e-9, images=shown)  # fmt: skip
        assert ("data:image/jpeg" in (tmp_path / "out/report.html").read_text()) == shown
        assert np.asarray(Image.open(tmp_path / "out/maps/0.png")).any() == shown
