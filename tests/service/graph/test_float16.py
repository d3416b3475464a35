"""A float16 model with every tensor rounded, against NumPy's float16 and ONNX Runtime's own run."""

import numpy as np
import onnx
import pytest

from candidate_runs import classes_of, paired
from support import write_model
from weaklink import remote
from weaklink.decisions import NOTHING
from weaklink.inputs import as_inputs
from weaklink_service.engine.shipped import ShippedFile
from weaklink_service.graph.float16 import has_float16, with_roundings
from weaklink_service.graph.load import load
from weaklink_service.limits import Limits

# The scores are each colour's mean. The tensor `large` is 1,000 times a pixel.
THERE_AND_BACK = """g (float[N, 3, 2, 2] x) => (float[N, 3] scores) {{
    given = Cast<to = {kind}>(x)\n large = Conv(given, up)\n small = Conv(large, down)
    p = GlobalAveragePool(small)\n f = Flatten(p)\n scores = Cast<to = 1>(f) }}"""


def loaded(path):
    return load({"": path}, Limits())


def there_and_back(path, dtype):
    kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    identity = np.eye(3, dtype=dtype)[:, :, None, None]
    text = THERE_AND_BACK.format(kind=kind)
    return write_model(path, text, up=identity * 1000, down=identity / 1000)


def test_an_overflow_that_the_cpu_hides_shows(client, tmp_path):
    model = client.upload(there_and_back(tmp_path / "m.onnx", np.float32))
    candidate = there_and_back(tmp_path / "c.onnx", np.float16)
    images = np.array([[1, 60, 1], [1, 70, 1]], "f")[:, :, None, None] * np.ones((2, 2), "f")
    assert classes_of(paired(model, candidate), images) == [[1], [1]]
    assert classes_of(paired(model, candidate, rounds_float16=True), images) == [[1], [NOTHING]]


@pytest.mark.parametrize("rounds_float16", [False, True])
def test_one_call_gives_every_run(client, tmp_path, rounds_float16):
    model = client.upload(there_and_back(tmp_path / "m.onnx", np.float32))
    candidate = there_and_back(tmp_path / "c.onnx", np.float16)
    unrounded = paired(model, candidate)
    pair = paired(model, candidate, rounds_float16)
    # In float16, the first image's two highest colours are equal.
    images = np.array([[1, 1.0001, 0], [1, 1, 70]], "f")[:, :, None, None] * np.ones((2, 2), "f")
    (runs,) = remote.decide_both(pair, as_inputs(images))
    assert [x.classes.item() for x in runs.reference] == [1, 2]
    assert [x.classes.tolist() for x in runs.candidate] == classes_of(unrounded, images)
    assert [x.classes.item() for x in runs.rounded] == ([0, NOTHING] if rounds_float16 else [])


def test_an_optimised_session_keeps_every_rounding(tmp_path):
    text = """g (float16[N, 4096] x) => (float16[N, 4096] y) {
        offset = Constant<value = float16 {25600}>()
        a = Add(x, offset)\n b = Sub(a, offset)\n c = Mul(b, w)\n d = Relu(c)\n e = Div(d, w)
        y = Add(e, x) }"""
    rng = np.random.default_rng(0)
    image = rng.normal(size=4096).astype(np.float32) * 4
    # These are large enough to travel beside the protobuf.
    weights = rng.uniform(1, 3, (16, 4096)).astype(np.float16)
    source = loaded(write_model(tmp_path / "m.onnx", text, w=weights))
    (offset,) = onnx.numpy_helper.to_array(source.proto.graph.node[0].attribute[0].t).ravel()
    x = image.astype(np.float16)
    expected = np.maximum((x + offset - offset) * weights, 0) / weights + x
    assert np.array_equal(ShippedFile(with_roundings(source)).run(image)["y"], expected)
    assert not np.array_equal(expected, np.maximum(x * weights, 0) / weights + x)


def test_tensors_in_a_branch_and_after_the_runtimes_own_operators_are_rounded(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>
    g (float[N, 2] x) => (float[N, 2] y, float[N, 2] z) {
        h = Cast<to = 10>(x)\n yes = Constant<value = bool {1}>()
        picked = If(yes) <then_branch = t () => (float16[N, 2] r) { s = Mul(h, h)\n r = Div(s, h) },
                          else_branch = e () => (float16[N, 2] n) { n = Neg(h) }>
        y = Cast<to = 1>(picked)
        g = com.microsoft.Gelu(h)\n square = Mul(g, g)\n root = Sqrt(square)\n z = Cast<to = 1>(root) }"""
    source = with_roundings(loaded(write_model(tmp_path / "m.onnx", text)))
    results = ShippedFile(source).run(np.array([200, 300], np.float32))
    assert results["y"].tolist() == [[200, np.inf]]
    assert results["z"].tolist() == [[200, np.inf]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_only_a_model_with_float16_is_changed(tmp_path, dtype):
    source = loaded(there_and_back(tmp_path / "m.onnx", dtype))
    assert has_float16(source) == (dtype == np.float16)
    assert (with_roundings(source) is source) == (dtype == np.float32)
