"""A head of no known kind is refused with what was seen, and never guessed."""

import numpy as np
import pytest

import weaklink
from support import write_model
from weaklink.errors import NeedsObjectnessError, NeedsTaskError

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.normal(size=(8, 3, 4, 4)),
    "four": RNG.normal(size=(4, 8, 1, 1)),
    "three": RNG.normal(size=(3, 8, 1, 1)),
    "table": np.array([0, -1, 64]),
    "cells": np.concatenate([np.indices((8, 8))[::-1] * 4.0 + 2, np.full((2, 8, 8), 99.0)]),
}
TRUNK = """c = Conv<strides = [4, 4]>(x, w)\n a = Relu(c)\n offsets = Conv(a, four)
    logits = Conv(a, three)\n p = Sigmoid(logits)\n boxes = Add(offsets, cells)\n"""
ROWS = "rows = Reshape(both, table)\n y = Transpose<perm = [0, 2, 1]>(rows)"


def model(tmp_path, outputs, body):
    text = f"g (float[N, 3, 32, 32] x) => ({outputs}) {{ {TRUNK} {body} }}"
    return write_model(tmp_path / "m.onnx", text, **WEIGHTS)


@pytest.mark.parametrize(
    ("parts", "seen"),
    [
        (
            "boxes, logits",
            r"no probability follows the first four columns \(outputs: y \[1, 7, 64\]",
        ),
        ("offsets, p", "its boxes are not decoded"),
        ("boxes, p, logits, offsets", "7 columns follow its classes"),
    ],
)
def test_an_unknown_table_is_described(client, tmp_path, parts, seen):
    body = f"both = Concat<axis = 1>({parts})\n y = Reshape(both, table)"
    with pytest.raises(weaklink.InputError, match=seen):
        client.audit(model(tmp_path, "float[N, K, 64] y", body), np.zeros((2, 3, 32, 32), "f"))


def test_raw_maps_are_not_taken_for_a_segmenters(client, tmp_path):
    path = model(tmp_path, "float[N, 4, 8, 8] offsets, float[N, 3, 8, 8] logits", "")
    with pytest.raises(NeedsTaskError, match="as a detector's raw head does"):
        client.audit(path, np.zeros((2, 3, 32, 32), "f"))


def test_an_objectness_that_nothing_shows_must_be_stated(client, tmp_path):
    path = model(tmp_path, "float[N, 64, 7] y", f"both = Concat<axis = 1>(boxes, p)\n {ROWS}")
    with pytest.raises(NeedsObjectnessError, match="3 probabilities for each box"):
        client.audit(path, np.zeros((2, 3, 32, 32), "f"))
    assert [client.upload(path, objectness=x).classes for x in (True, False)] == [2, 3]


def test_logits_beside_boxes_are_not_given_a_softmax_or_a_sigmoid(client, tmp_path):
    body = "b = Reshape(boxes, table)\n s = Reshape(logits, table)"
    path = model(tmp_path, "float[N, 4, 64] b, float[N, 3, 64] s", body)
    with pytest.raises(weaklink.InputError, match=r"'s' are logits.*softmax or the sigmoid"):
        client.audit(path, np.zeros((2, 3, 32, 32), "f"))
