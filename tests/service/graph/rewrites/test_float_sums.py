"""An integer convolution runs in float32 only where that changes no bit."""

import numpy as np
import pytest

from support import write_model
from weaklink_service.engine.network import Network
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.graph.program import export
from weaklink_service.graph.rewrites import float_sums
from weaklink_service.limits import Limits

CPU = Device("cpu", 1)
RNG = np.random.default_rng(0)


def integer_network(path, weights, zero, attributes="<pads = [1, 0, 2, 1], strides = [1, 2]>"):
    text = f"""g (float[1, {weights.shape[1]}, 6, 6] x) => (int32[1, 4, H, W] y) {{
        q, scale, q_zero = DynamicQuantizeLinear(x)
        y = ConvInteger{attributes}(q, w, q_zero, zero) }}"""
    return Network({"": write_model(path, text, w=weights, zero=zero)}, CPU, Limits())


def operators_run(network, monkeypatch):
    graphs = []
    monkeypatch.setattr("weaklink_service.engine.network.export", graphs.append)
    monkeypatch.setattr("weaklink_service.engine.network.Session", lambda *_, **__: None)
    network.session(network.source.graph)
    return {node.op for node in graphs[0].nodes}


@pytest.mark.parametrize("zero", [0, 131])
def test_float_sums_give_the_same_integers(tmp_path, monkeypatch, zero):
    weights = RNG.integers(256, size=(4, 16, 3, 3), dtype=np.uint8)
    network = integer_network(tmp_path / "m.onnx", weights, np.uint8(zero))
    x = RNG.normal(size=(1, 16, 6, 6)).astype("f")
    (expected,) = Session(export(network.source.graph), CPU, optimise=False).run(x)
    assert np.array_equal(network.whole_model(()).run(x[0]).ends[0], expected)
    assert "ConvInteger" not in operators_run(network, monkeypatch)


def test_sums_that_could_pass_what_float32_holds_stay_integers(tmp_path, monkeypatch):
    # The probe's own sums stay well within it, so only the bound can tell.
    weights = np.full((4, 29, 3, 3), 255, np.uint8)
    network = integer_network(tmp_path / "m.onnx", weights, np.uint8(0))
    assert "ConvInteger" in operators_run(network, monkeypatch)


def test_a_convolution_that_disagrees_stays_an_integer_one(tmp_path, monkeypatch):
    right = float_sums._centred_weights
    monkeypatch.setattr(float_sums, "_centred_weights", lambda node: right(node) + 1)
    weights = RNG.integers(256, size=(4, 16, 3, 3), dtype=np.uint8)
    network = integer_network(tmp_path / "m.onnx", weights, np.uint8(128))
    assert "ConvInteger" in operators_run(network, monkeypatch)
