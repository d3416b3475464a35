"""Audits of networks whose answer is known by construction."""

import json

import numpy as np
import pytest

import weaklink
from oracle import Oracle
from support import DEMO_MODEL, ROOT, flat_images, flip_set, self_labelled, two_layers, write_model

EYE = np.eye(3)
RED = (1, 0.5, 0)
GREEN = (0.5, 1, 0)


def test_a_planted_weak_channel_is_the_whole_graph(client, tmp_path):
    # Red has one path through each layer. Green has three, and needs only one of them.
    first = [[1, 0, 0], [0, 1, 0], [0, 1, 0], [0, 1, 0]]
    second = [[0, 1 / 3, 1 / 3, 1 / 3]] * 3 + [[1, 0, 0, 0]]
    model = two_layers(tmp_path / "m.onnx", first, second, [[0, 0, 0, 1], [1 / 3] * 3 + [0]])
    x = flat_images(*[RED, GREEN] * 20)
    y = np.array([0, 1] * 20)
    audit = client.audit(model, (x + np.arange(40)[:, None, None, None] * 1e-4, y), holdout=0.5)

    assert audit.graphs.violation.channels == [("a", 0), ("b", 3)]
    assert [(edge.source, edge.target, edge.weight) for edge in audit.graphs.total.edges] == [
        (("a", 0), ("b", 3), 10 * 10)
    ]
    assert audit.accuracy == 1
    assert audit.graphs.violation.accuracy == 0.5
    assert len(audit.graphs.violation.random_accuracies) == 5
    assert audit.dictionary.channels(before=0, after=1) == [("a", 0), ("b", 3)]
    assert audit.dictionary.channels(before=1) == []
    assert [(x.before, x.after, x.flips, x.images) for x in audit.dictionary.pairs()] == [
        (0, 1, 20, 10)
    ]
    assert all(int(image) % 2 == 0 for image in audit.dictionary.images(channel=("a", 0)))
    assert list(audit.graphs.total.to_networkx().edges) == [(("a", 0), ("b", 3))]


def test_tied_cells_are_all_edges_and_the_weights_differ(client, tmp_path):
    model = two_layers(tmp_path / "m.onnx", EYE, EYE, EYE)
    data = flat_images(RED, RED, GREEN), [0, 0, 1]
    by_pairs = client.audit(model, data, holdout=0, edge_weight="pairs")
    by_flips = client.audit(model, data, holdout=0)
    assert by_pairs.graphs.violation.channels == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    assert by_flips.graphs.violation.channels == [("a", 0), ("b", 0)]
    assert by_flips.summary.in_sample


def test_of_tied_scores_the_first_class_wins(client, tmp_path):
    model = two_layers(tmp_path / "m.onnx", EYE, EYE, EYE)
    audit = client.audit(model, (flat_images((1, 1, 1)), [0]), holdout=0)
    assert flip_set(audit) == {("0", "a", 0, 0, 1), ("0", "b", 0, 0, 1)}
    assert audit.images["margin"].to_pylist() == [0]
    assert audit.summary.sweep.near_ties == 6


def test_with_no_common_pair_the_graph_is_empty_and_names_the_layer(client, tmp_path):
    # Each colour has three copies in b, so no channel of b flips anything.
    model = two_layers(tmp_path / "m.onnx", EYE, np.repeat(EYE, 3, 0), np.repeat(EYE, 3, 1))
    graph = client.audit(model, (flat_images(RED, GREEN), [0, 1]), holdout=0).graphs.violation
    assert graph.channels == []
    assert graph.accuracy is None
    assert graph.random_accuracy is None
    assert "layer b" in graph.reason
    assert "more images" in graph.reason


def test_with_no_misclassified_image_there_is_no_correction(client, tmp_path):
    model = two_layers(tmp_path / "m.onnx", EYE, EYE, EYE)
    graphs = client.audit(model, (flat_images(RED, GREEN), [0, 1]), holdout=0).graphs
    assert "no error" in graphs.correction.reason
    assert graphs.total.channels == graphs.violation.channels != []


def test_one_layer_gives_a_dictionary_of_all_three_kinds_and_no_graph(client, tmp_path):
    model = two_layers(tmp_path / "m.onnx", EYE, EYE, EYE)
    with pytest.warns(weaklink.WeaklinkWarning, match="chance"):
        audit = client.audit(
            model,
            (flat_images(RED, RED, RED), [0, 1, 2]),
            holdout=0,
            layers=["b"],
            trust_labels=True,
        )
    assert audit.flips["kind"].to_pylist() == ["violation", "correction", "drift"]
    assert audit.flips["value_ratio"].to_pylist() == pytest.approx([1 / 1.5] * 3)
    assert audit.flips["cosine"].to_pylist() == pytest.approx([0.5 / np.hypot(1, 0.5)] * 3)
    assert audit.graphs.total.channels == []
    assert "only one" in audit.graphs.violation.reason


@pytest.mark.parametrize(
    ("colour", "cause"), [((0, 0, 0), r"image 1\."), ((1, 0, 0), r"image 1 with a\[0\] off")]
)
def test_a_nan_score_is_an_error_and_never_a_flip(client, tmp_path, colour, cause):
    text = """g (float[N, 3, 2, 2] x) => (float[N, 3] scores) {
        c = Conv(x, w)
        a = Relu(c)
        p = GlobalAveragePool(a)
        f = Flatten(p)
        n = ReduceL1<axes = [1]>(f)
        u = Div(f, n)
        scores = MatMul(u, head)
    }"""
    model = write_model(tmp_path / "m.onnx", text, w=EYE[:, :, None, None], head=EYE)
    with pytest.raises(weaklink.InputError, match=f"not finite.*{cause}"):
        client.audit(model, (flat_images(RED, colour), [0, 0]), tmp_path / "out", holdout=0)
    assert not (tmp_path / "out/audit.json").exists()


def test_a_channel_is_suppressed_for_its_skip_connection_too(client, tmp_path):
    text = """g (float[N, 3, 2, 2] x) => (float[N, 3] scores) {
        a = Conv(x, w)
        inner = Conv(a, half)
        sum = Add(a, inner)
        p = GlobalAveragePool(sum)
        f = Flatten(p)
        scores = MatMul(f, head)
    }"""
    w = EYE[:, :, None, None]
    model = write_model(tmp_path / "m.onnx", text, w=w, half=w / 2, head=EYE)
    audit = client.audit(model, (flat_images(RED), [0]), holdout=0, layers=["inner", "a"])
    # Without inner's red the skip still carries 1, against green's 0.75.
    assert flip_set(audit) == {("0", "a", 0, 0, 1)}
    assert audit.summary.sweep.paths == ["cut"]
    assert audit.summary.sweep.skipped == 2


@pytest.mark.usefixtures("quick_analyses")
@pytest.mark.parametrize("suppress", ["zero", "mean"])
def test_the_demo_model_matches_the_oracle(client, ready, suppress):
    x = ready[0][:24]
    y = ready[1][:24]
    audit = client.audit(DEMO_MODEL, (x, y), holdout=0, suppress=suppress, images=False)
    oracle = Oracle(DEMO_MODEL, audit.layers)
    fills = audit.summary.fills
    assert len(audit.flips) >= 20
    assert oracle.disagreements(x, flip_set(audit), fills) == []
    off = audit.graphs.total.channels
    right = [
        oracle.scores(image, off, fills).argmax() == label
        for image, label in zip(x, y, strict=True)
    ]
    assert audit.graphs.total.accuracy == (np.mean(right) if off else None)
    if suppress == "mean":
        values = client.upload(DEMO_MODEL).activations(x, audit.layers[1])
        assert fills[audit.layers[1].tensor] == pytest.approx(values.mean((0, 2, 3)), abs=1e-5)


@pytest.mark.usefixtures("quick_analyses")
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_both_of_pytorchs_exporters_match_the_oracle(client, tmp_path, exporter):
    model = ROOT / f"tests/fixtures/{exporter}.onnx"
    x = np.random.default_rng(0).normal(size=(20, 3, 16, 16)).astype("f")
    audit = self_labelled(client, model, x, tmp_path)
    assert [layer.channels for layer in audit.layers] == [8, 12, 16]
    assert len(audit.flips) >= 20
    assert audit.summary.sweep.paths == ["cut"]
    assert Oracle(model, audit.layers).disagreements(x, flip_set(audit)) == []


@pytest.mark.usefixtures("quick_analyses")
def test_the_record_keeps_its_contract_and_loads_back(client, ready, tmp_path):
    audit = client.audit(DEMO_MODEL, (ready[0][:200], ready[1][:200]), tmp_path, sample=50)
    saved = json.loads((tmp_path / "audit.json").read_text())
    assert saved["format"] == 1
    assert saved["edge_weight"] == "flips"
    assert {"tensor", "name", "axis", "channels"} <= saved["layers"][0].keys()
    assert {"channels", "edges", "accuracy", "random_accuracy"} <= saved["graphs"]["total"].keys()
    images = audit.images.to_pylist()
    swept = [x for x in images if x["split"] == "swept"]
    held = [x for x in images if x["split"] == "held_out"]
    assert np.bincount([x["label"] for x in swept]).tolist() == [5] * 10
    assert (
        np.abs(np.bincount([x["label"] for x in held]) - np.bincount(ready[1][:200]) / 5).max() < 1
    )
    assert saved["accuracy"] == np.mean([x["label"] == x["prediction"] for x in held])
    assert set(audit.flips["image"].to_pylist()) <= {x["image"] for x in swept}
    loaded = weaklink.load(tmp_path)
    assert loaded.summary == audit.summary
    assert loaded.flips == audit.flips
    assert loaded.images == audit.images


@pytest.mark.usefixtures("quick_analyses")
def test_held_out_data_of_its_own_is_scored_without_copies_of_swept_images(client, ready):
    x, y = ready
    audit = client.audit(DEMO_MODEL, (x[:20], y[:20]), holdout=(x[15:40], y[15:40]))
    assert audit.summary.counts.swept == 20
    assert audit.summary.counts.scored == 20
    assert "5 of the 25 held-out images are copies" in audit.summary.notes[0]
    with pytest.raises(weaklink.InputError, match="Every held-out image is a copy"):
        client.audit(DEMO_MODEL, (x[:20], y[:20]), holdout=(x[:20], y[:20]))


def test_the_parts_agree_with_each_other(client, ready):
    model = client.upload(DEMO_MODEL)
    x = ready[0][:30]
    assert model.activations(x, "relu2").shape == (30, 32, 14, 14)
    flips = list(model.sweep(x))
    clean = model.predict(x).argmax(axis=1)
    assert len(flips) > 10
    for flip in flips[:10]:
        image = x[flip.image][None]
        after = model.predict(image, off=[(flip.layer, flip.channel)]).argmax()
        assert clean[flip.image] == flip.before
        assert after == flip.after
        whole = model.activations(image, flip.layer)[0].astype(float)
        less = whole.copy()
        less[flip.channel] = 0
        assert flip.cosine == pytest.approx(np.linalg.norm(less) / np.linalg.norm(whole), rel=1e-4)
        assert flip.value_ratio == pytest.approx(whole[flip.channel].sum() / whole.sum(), rel=1e-4)
    with pytest.raises(weaklink.InputError, match="no channel 16"):
        model.predict(x, off=[("relu1", 16)])
    with pytest.raises(weaklink.InputError, match="shape 1x28x28, and these are 28x28"):
        model.predict(x[:, 0])
