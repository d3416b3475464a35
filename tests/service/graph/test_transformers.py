"""Small ViT, Swin and ConvNeXt exports, which tests/fixtures/export_architectures.py writes."""

import numpy as np
import pytest

from oracle import Oracle
from support import ROOT, flip_set, self_labelled, write_model

pytestmark = pytest.mark.usefixtures("quick_analyses")
FIXTURES = ROOT / "tests/fixtures"
BLOCKS = {
    "vit": ["blocks.0", "blocks.1", "blocks.2"],
    "swin": ["layers.0.blocks.1", "layers.1.blocks.0"],
    "convnext": [f"stages.{stage}.blocks.0" for stage in range(4)],
}
X = np.random.default_rng(0).normal(size=(12, 3, 32, 32)).astype("f")


@pytest.mark.parametrize("name", BLOCKS)
def test_each_stage_gets_a_layer_whose_flips_are_those_of_a_plain_run(client, tmp_path, name):
    path = FIXTURES / f"{name}.onnx"
    audit = self_labelled(client, path, X, tmp_path)
    assert [x.name for x in audit.layers if x.name in BLOCKS[name]] == BLOCKS[name]
    assert len(audit.flips) > 5
    assert audit.summary.sweep.paths == ["cut"]
    assert Oracle(path, audit.layers).disagreements(X, flip_set(audit)) == []


def test_a_vit_agrees_with_the_reference(client, reference, tmp_path):
    self_labelled(client, FIXTURES / "vit.onnx", X, tmp_path)
    flips, wrong = reference.check(FIXTURES / "vit.onnx", tmp_path / "x.npz", tmp_path / "out")
    assert flips > 5
    assert wrong == []


@pytest.mark.parametrize("name", BLOCKS)
def test_gradients_are_pytorchs(client, name):
    with np.load(FIXTURES / "pytorch_gradients.npz") as saved:
        got = client.upload(FIXTURES / f"{name}.onnx").gradient(saved["x"][:1], 1)
        assert np.linalg.norm(got - saved[name]) < 1e-4 * np.linalg.norm(saved[name])


@pytest.mark.parametrize("layer", ["patch_embed.proj", "blocks.0"])
def test_tokens_are_laid_back_on_the_image(client, layer):
    """Changing one patch changes its own token most."""
    model = client.upload(FIXTURES / "vit.onnx")
    x = X[:2].copy()
    x[1] = x[0]
    x[1, :, 8:16, 24:] += 3
    channels = [[(layer, index)] for index in range(12)]
    maps = np.array(model.class_maps(x, 1, channels))
    change = np.abs(maps[:, 1] - maps[:, 0]).sum(axis=0)
    assert change.shape == (4, 4)
    assert np.unravel_index(change.argmax(), (4, 4)) == (1, 3)


def test_learned_queries_are_no_places_even_if_they_are_as_many(client, tmp_path):
    text = """g (float[N, 3, 8, 8] x) => (float[N, 3] scores) {
        c = Conv<strides = [2, 2]>(x, w)
        flat = Reshape(c, shape)
        rows = Transpose<perm = [0, 2, 1]>(flat)
        patches = LayerNormalization(rows, ones)
        keys = Transpose<perm = [0, 2, 1]>(patches)
        fits = MatMul(queries, keys)
        weights = Softmax(fits)
        read = MatMul(weights, patches)
        found = LayerNormalization(read, ones)
        hidden = MatMul(found, dense)
        pooled = ReduceMean<axes = [1], keepdims = 0>(hidden)
        scores = Gemm(pooled, head)
    }"""
    shapes = {"w": (6, 3, 2, 2), "queries": (16, 6), "dense": (6, 6), "head": (6, 3)}
    weights = {name: np.random.default_rng(0).normal(size=x) for name, x in shapes.items()}
    path = write_model(
        tmp_path / "m.onnx", text, 17, shape=np.array([0, 6, 16]), ones=np.ones(6), **weights
    )
    model = client.upload(path)
    assert model.layer("patches").grid == (4, 4)
    assert model.layer("hidden").grid is None
