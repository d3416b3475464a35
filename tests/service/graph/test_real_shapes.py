"""Models in which ONNX infers other shapes than ONNX Runtime makes."""

import numpy as np
import onnxruntime
import pytest

from oracle import Oracle
from support import flip_set, write_model

# Each takes 15 by 15 and gives 8 by 8, for which ONNX infers 9 by 9, or else gives what is noted.
WINDOW = "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1"
BODIES = {
    "max pool": (f"p = MaxPool<{WINDOW}>(a)", 17),
    "average pool": (f"p = AveragePool<{WINDOW}>(a)", 17),
    # 7 by 7, and not 8 by 8.
    "dilated same pool": (
        """p = AveragePool<kernel_shape = [3, 3], strides = [2, 2], dilations = [2, 2],
            auto_pad = "SAME_UPPER">(a)""",
        19,
    ),
    # It loads only while the image's size is left free.
    "pool beside a shortcut": (
        f"m = MaxPool<{WINDOW}>(a)\n s = Conv<strides = [2, 2]>(a, second)\n p = Add(m, s)",
        17,
    ),
}


@pytest.fixture(params=BODIES)
def model(request, tmp_path):
    body, opset = BODIES[request.param]
    sides = "H, W" if "shortcut" in request.param else "15, 15"
    text = f"""g (float[N, 3, {sides}] x) => (float[N, 3] scores) {{
        c = Conv(x, first)\n a = Relu(c)\n {body}
        d = Conv(p, second)\n b = Relu(d)
        m2 = GlobalMaxPool(b)\n f = Flatten(m2)\n scores = Gemm(f, head)
    }}"""
    rng = np.random.default_rng(0)
    shapes = {"first": (6, 3, 1, 1), "second": (6, 6, 1, 1), "head": (6, 3)}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    return write_model(tmp_path / "m.onnx", text, opset, **weights)


def test_it_is_audited_on_the_fast_path_and_explained(client, quick_analyses, model):
    rng = np.random.default_rng(1)
    x = (rng.normal(size=(12, 3, 1, 1)) + rng.normal(0, 0.2, (12, 3, 15, 15))).astype("f")
    (scores,) = onnxruntime.InferenceSession(model).run(None, {"x": x})
    uploaded = client.upload(model, shape=x.shape[1:])
    np.testing.assert_allclose(uploaded.predict(x), scores, atol=1e-4)

    audit = client.audit(model, (x, scores.argmax(axis=1)), holdout=0)
    assert audit.summary.sweep.paths == ["cut"]
    oracle = Oracle(model, audit.summary.layers)
    expected = {
        (str(row), layer.tensor, index, before, after)
        for row, before in enumerate(scores.argmax(axis=1))
        for layer in audit.summary.layers
        for index in range(layer.channels)
        if (after := oracle.scores(x[row], [(layer.tensor, index)]).argmax()) != before
    }
    assert flip_set(audit) == expected != set()

    (explained,) = client.explain(model, x[:1]).images
    assert explained.prediction == scores[0].argmax()
    assert {deletion.method for deletion in explained.deletions} - {"occlusion"}
