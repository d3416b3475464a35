"""Each rewrite is an identity, and one that is not gets dropped."""

import sys

import numpy as np
import pytest

from engine_driver import described, flips_of
from oracle import Oracle
from support import DEMO_MODEL, ROOT, run, write_model
from weaklink_service.engine import runtime, tuning
from weaklink_service.engine.equivalence_check import EquivalenceCheck
from weaklink_service.engine.network import Network
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.errors import OutOfMemoryError
from weaklink_service.graph.cut import copy_for_any_batch, cut
from weaklink_service.graph.program import export
from weaklink_service.graph.rewrites import fourier, toom_cook
from weaklink_service.graph.rewrites.dense import dense
from weaklink_service.graph.rewrites.winograd import winograd
from weaklink_service.limits import Limits

CPU = Device("cpu", 2)
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("outputs", "taps"), [(2, 3), (4, 3), (7, 3), (3, 5), (5, 2), (1, 1)])
def test_toom_cook_is_a_correlation(outputs, taps):
    a, g, b = toom_cook.matrices(outputs, taps)
    x = RNG.normal(size=outputs + taps - 1)
    w = RNG.normal(size=taps)
    assert a @ (g @ w * (b @ x)) == pytest.approx(np.correlate(x, w))


@pytest.mark.parametrize(
    ("size", "taps", "before", "after"), [(17, 7, 3, 3), (8, 5, 0, 0), (9, 4, 1, 2), (3, 7, 6, 0)]
)
def test_fourier_is_a_padded_correlation(size, taps, before, after):
    x = RNG.normal(size=size)
    w = RNG.normal(size=taps)
    expected = np.correlate(np.pad(x, (before, after)), w)
    a, g, b = fourier.matrices(size, len(expected), taps, before)
    assert a @ (g @ w * (b @ x)) == pytest.approx(expected)


def whole_segment(path):
    flow = Network({"": path}, CPU, Limits()).flow
    return cut(flow, "y", [])[0]


def same(segment, graph):
    x = RNG.normal(size=(3, *segment.flow.specs["x"].shape[1:])).astype("f")
    got, expected = (Session(export(g), CPU).run(x)[0] for g in (graph, segment.graph()))
    return (
        got.shape == expected.shape and np.abs(got - expected).max() < 1e-4 * np.abs(expected).max()
    )


@pytest.mark.parametrize(
    ("size", "kernel", "padding"),
    [
        ("7, 7", (3, 3), "pads = [1, 1, 1, 1]"),
        ("14, 23", (3, 3), "pads = [0, 1, 2, 0]"),
        ("17, 17", (1, 7), "pads = [0, 3, 0, 3]"),
        ("17, 9", (7, 1), "pads = [3, 0, 3, 0]"),
        ("9, 10", (5, 5), 'auto_pad = "VALID"'),
        ("9, 10", (2, 4), 'auto_pad = "SAME_UPPER"'),
        ("1, 10", (3, 4), 'auto_pad = "SAME_LOWER"'),
    ],
)
def test_winograd_equals_the_convolutions(tmp_path, size, kernel, padding):
    text = f"""g (float[N, 32, {size}] x) => (float[N, 32, H, W] y) {{
        c = Conv<{padding}>(x, w, b)
        n = BatchNormalization(c, one, b, b, one)
        r = PRelu(n, slope)
        d = Conv<pads = [1, 1, 1, 1]>(r, w3)
        y = Sub(d, r) }}"""
    weights = {"w": RNG.normal(size=(32, 32, *kernel)), "w3": RNG.normal(size=(32, 32, 3, 3))}
    vectors = {
        "b": RNG.normal(size=32),
        "one": RNG.uniform(1, 2, 32),
        "slope": RNG.normal(size=(32, 1, 1)),
    }
    segment = whole_segment(write_model(tmp_path / "m.onnx", text, **weights, **vectors))
    graph = winograd(segment, copy_for_any_batch, np.inf).graph
    assert "Conv" not in {node.op for node in graph.nodes}
    assert same(segment, graph)


def test_dense_equals_a_convolution_that_covers_its_input(tmp_path):
    text = "g (float[N, 4, 3, 3] x) => (float[N, 5, H, W] y) {{ y = Conv{}(x, w, b) }}"
    weights = {"w": RNG.normal(size=(5, 4, 3, 3)), "b": RNG.normal(size=5)}
    segment = whole_segment(write_model(tmp_path / "m.onnx", text.format(""), **weights))
    assert same(segment, dense(segment))
    shifted = text.format("<pads = [1, 1, 0, 0], strides = [3, 3]>")
    assert dense(whole_segment(write_model(tmp_path / "m.onnx", shifted, **weights))) is None


@pytest.fixture
def demo(ready):
    network = Network({"": DEMO_MODEL}, CPU, Limits())
    x = ready[0][:20]
    oracle = Oracle(DEMO_MODEL, [described(layer) for layer in network.defaults()])
    return Plan(network, network.defaults(), 64 << 20, x), x, oracle


def test_a_wrong_rewrite_is_dropped_and_the_record_says_so(demo, monkeypatch):
    def wrong(segment, layer, consumers, right=tuning.correction):
        graph = right(segment, layer, consumers)
        graph.outputs[0].inputs[0].op = "Add"
        return graph

    plan, x, oracle = demo
    monkeypatch.setattr(tuning, "correction", wrong)
    plan.tune(eager=True)
    assert "Dropped, as it disagreed: correction after relu1." in plan.notes
    assert oracle.disagreements(x, flips_of(plan, x)) == []


def test_tuning_gives_a_new_chain_and_leaves_the_plain_one(demo):
    plan, x, _ = demo
    plain = plan.chain
    tuned, notes = tuning.tune(plain, EquivalenceCheck(plan.network, plan.layers, x), eager=True)
    assert len(tuned.rewrites.steps) == len(notes) > 0
    assert plain.rewrites.steps == []


def test_running_out_of_memory_halves_the_batches_and_goes_on(demo, monkeypatch):
    plan, x, oracle = demo
    plan.tune()
    refused = []

    def cramped(self, inputs, outputs, real=runtime.Session.run_into):
        if outputs[0].spec.shape[0] > 4:
            refused.append(outputs[0].spec)
            raise OutOfMemoryError
        real(self, inputs, outputs)

    monkeypatch.setattr(runtime.Session, "run_into", cramped)
    assert oracle.disagreements(x, flips_of(plan, x)) == []
    assert refused


@pytest.mark.slow
def test_the_cuda_script_checks_itself_on_the_cpu():
    script = [sys.executable, ROOT / "benchmarks/cuda.py"]
    result = run("--device", "cpu", "--small", "--images", 8, command=script)
    assert result.returncode == 0, result.stderr
    assert "0 disagreements" in result.stdout


def test_memory_bounds_every_batch_and_changes_no_flip(demo):
    roomy, x, _ = demo
    tight = Plan(roomy.network, roomy.layers, 2 << 20, x)
    assert sorted(flips_of(tight, x)) == sorted(flips_of(roomy, x))
    chain = tight.chain
    steps = chain.steps
    assert sum(step.rows * spec.row_bytes for step in steps for spec in step.outputs) < 2 << 20
    assert chain.group_size < roomy.chain.group_size
