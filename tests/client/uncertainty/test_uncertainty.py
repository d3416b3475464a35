"""Uncertainty by dropout, against what algebra gives."""

import csv

import numpy as np
import pytest
from PIL import Image

import scenes
from support import write_model
from weaklink import remote
from weaklink.inputs import as_inputs
from weaklink.uncertainty.dropout import dropout_factors

RNG = np.random.default_rng(0)


def test_dropout_has_the_mean_and_variance_that_algebra_gives(client, tmp_path):
    text = "g (float[N, 2] x) => (float[N, 1] y) { a = Relu(x)\n y = MatMul(a, w) }"
    model = client.upload(write_model(tmp_path / "m.onnx", text, w=[[1.0], [2.0]]))
    factors = dropout_factors([model.layer("a")], 20_000, 0.2, 0)
    (result,) = remote.perturb(model, as_inputs(np.ones((1, 2), "f")), factors, raw=True)
    assert (result.mean.item(), result.variance.item()) == pytest.approx((3, 1.25), abs=0.04)


@pytest.mark.parametrize("squash", ["Identity", "Softmax"])
def test_uncertainty_uses_the_models_own_dropout_and_one_softmax(client, tmp_path, squash):
    text = f"g (float[N, 3] x) => (float[N, 3] y) {{ a = Relu(x)\n d = Dropout(a)\n z = MatMul(d, w)\n y = {squash}(z) }}"
    x = RNG.uniform(0, 3, (40, 3)).astype("f")
    y = np.where(np.arange(40) < 8, x.argmin(axis=1), x.argmax(axis=1))
    result = client.uncertainty(write_model(tmp_path / "m.onnx", text, w=np.eye(3)), (x, y))
    logits = x[:, None] * dropout_factors(result.layers, 50, 0.2, 0)["d"]
    expected = (np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)).var(axis=1).sum(axis=1)
    assert result.own_dropout
    assert result.images["image"].to_pylist() == [str(row) for row in np.argsort(-expected)]
    assert result.images["uncertainty"].to_pylist() == pytest.approx(
        sorted(expected)[::-1], rel=1e-4
    )
    assert result.auroc == pytest.approx(np.mean(expected[:8, None] > expected[8:]))


@pytest.mark.parametrize("is_labelled", [True, False])
def test_the_ranking_names_the_classes(client, tmp_path, is_labelled):
    text = "g (float[N, 3] x) => (float[N, 3] y) { a = Relu(x)\n y = MatMul(a, w) }"
    model = write_model(tmp_path / "m.onnx", text, w=np.eye(3))
    x = np.tile(np.eye(3, dtype="f"), (10, 1)) * np.arange(1, 31, dtype="f")[:, None]
    y = x.argmax(axis=1)
    y[0] = 2
    data = (x, y if is_labelled else None)
    client.uncertainty(model, data, tmp_path / "out", classes=["cat", "dog", "=fox"])
    with (tmp_path / "out/uncertainty.csv").open() as file:
        found = {r["image"]: (r["prediction_name"], r["label_name"]) for r in csv.DictReader(file)}
    assert found["0"] == ("cat", "'=fox" if is_labelled else "")
    assert found["1"] == ("dog", "dog" if is_labelled else "")


def test_a_segmenters_maps_are_saved_or_else_returned(client, tmp_path):
    model = scenes.segmenter(tmp_path / "m.onnx")
    images = list(map(Image.fromarray, scenes.Scenes(2).pixels))
    returned = client.uncertainty(model, images, preprocess="unit")
    saved = client.uncertainty(model, images, tmp_path / "out", preprocess="unit")
    assert saved.maps == {}
    assert len(returned.maps) == len(saved.images) == 2
    for row in saved.images.to_pylist():
        variance = np.load((tmp_path / "out" / row["map"]).with_suffix(".npy"))
        assert np.array_equal(variance, returned.maps[row["image"]])
        assert 0 < row["uncertainty"] == pytest.approx(variance.mean())
        assert (tmp_path / "out" / row["map"]).exists()


def test_dropout_saturates_an_integer_layer(client, tmp_path):
    text = """g (float[N, 1, 1, 1] x) => (float[N, 2] scores) {
        c = Conv(x, w)\n q = QuantizeLinear(c, step, zero)\n d = DequantizeLinear(q, step, zero)
        f = Flatten(d)\n scores = MatMul(f, head) }"""
    path = write_model(
        tmp_path / "m.onnx",
        text,
        w=np.ones((1, 1, 1, 1)),
        step=0.01,
        zero=np.uint8(0),
        head=[[0.0, 1.0]],
    )
    x = np.full((1, 1, 1, 1), 2.5, "f")
    (row,) = client.uncertainty(path, (x, None), layers=["q"], passes=2000).images.to_pylist()
    # Kept, 250 * 1.25 stops at 255. Dropped, the probabilities are even.
    gap = 1 / (1 + np.exp(-2.55)) - 0.5
    assert row["uncertainty"] == pytest.approx(2 * 0.2 * 0.8 * gap**2, rel=0.1)
