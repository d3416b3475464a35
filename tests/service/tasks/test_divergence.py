"""Each task's divergence: nothing for the same scores, and more for more harm."""

import numpy as np
import onnx
import pytest

import conversions
import scenes
from candidate_runs import paired
from heads import BEST_ROWS, GRID, as_inputs, squares_in_cells, write_head
from support import DEMO_MODEL, demo_with, two_layers
from weaklink import inputs, remote
from weaklink_service.diagnosis.ranking import NOT_FINITE

SQUARES = as_inputs(squares_in_cells(6)[0])
LISTS = GRID + "table = Identity(corners)\n" + BEST_ROWS
LIST_OUTPUTS = "float[N, 8, 4] boxes, float[N, 8, 1] score, float[N, 8, 1] label"


def classifier(path):
    body = "p = GlobalMaxPool(a)\n f = Flatten(p)\n y = Gemm<transB = 1>(f, head)"
    return write_head(path, "float[N, 3] y", body, head=np.hstack([5 * np.eye(3), np.eye(3)]))


def listing_detector(path):
    return write_head(path, LIST_OUTPUTS, LISTS)


def one_plane(path):
    body = "z = Conv(a, any_colour, bias)\n y = Sigmoid(z)"
    weights = np.full((1, 6, 1, 1), 6.0)
    return write_head(path, "float[N, 1, 32, 32] y", body, any_colour=weights, bias=[-5.0])


MODELS = [classifier, scenes.tagger, scenes.detector, listing_detector, scenes.segmenter, one_plane]


def divergences(model, path, images=SQUARES):
    return remote.measure_cures(paired(model, path), inputs.as_inputs(images), [[]])[0]


def with_weights(path, name, change):
    model = onnx.load(path)
    (tensor,) = (x for x in model.graph.initializer if x.name == name)
    values = change(onnx.numpy_helper.to_array(tensor)).astype(np.float32)
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path.with_name("changed.onnx"))
    return path.with_name("changed.onnx")


@pytest.mark.parametrize("write", MODELS)
def test_it_starts_at_nothing_and_grows_with_the_harm(client, tmp_path, write):
    path = write(tmp_path / "m.onnx")
    model = client.upload(path)
    assert divergences(model, path).tolist() == [0] * len(SQUARES)
    slight, clear, total = (
        divergences(model, with_weights(path, "leads", lambda x, gain=gain: gain * x)).mean()
        for gain in (0.98, 0.7, 0)
    )
    assert 0 < slight < 0.01
    assert 10 * slight < clear < total
    assert total > 0.5


@pytest.mark.parametrize("write", MODELS)
def test_what_is_not_finite_is_worst(client, tmp_path, write):
    path = write(tmp_path / "m.onnx")
    broken = with_weights(path, "leads", lambda x: x * np.inf)
    assert divergences(client.upload(path), broken).tolist() == [NOT_FINITE] * len(SQUARES)


@pytest.mark.parametrize("write", [scenes.detector, listing_detector])
def test_boxes_that_move_count_though_their_scores_stay(client, tmp_path, write):
    path = write(tmp_path / "m.onnx")
    model = client.upload(path)
    across = np.array([1, 0, 0, 0])[:, None, None]
    slight, clear, lost = (
        divergences(model, with_weights(path, "cells", lambda x, by=by: x + by * across)).mean()
        for by in (0.1, 2, 100)
    )
    assert 0 < slight < 0.01
    assert 10 * slight < clear < lost


def test_a_classifiers_is_the_divergence_taken_both_ways(client, tmp_path):
    model = client.upload(two_layers(tmp_path / "m.onnx", np.eye(3), np.eye(3), np.eye(3)))
    candidate = two_layers(tmp_path / "c.onnx", np.eye(3), np.eye(3), np.diag([2, 1, 1]))
    images = np.ones((1, 3, 2, 2), np.float32)
    expected, got = (np.exp(x) / np.exp(x).sum() for x in ([1, 1, 1], [2, 1, 1]))
    both_ways = np.sum(expected * np.log(expected / got)) + np.sum(got * np.log(got / expected))
    assert divergences(model, candidate, images) == pytest.approx([both_ways / 2], rel=0.01)


@pytest.mark.parametrize("last", ["Identity", "Softmax", "LogSoftmax"])
def test_a_sound_twins_is_small_whatever_the_scores_are(client, ready, tmp_path, last):
    images = ready[0][:32]
    path = demo_with(tmp_path / "m.onnx", after=f"y = {last}(scores)", gives="float[N, 10] y")
    onnx.save(conversions.FORMS["qdq"](onnx.load(DEMO_MODEL), images), tmp_path / "c.onnx")
    assert 0 < divergences(client.upload(path), tmp_path / "c.onnx", images).mean() < 0.05
