"""The causes of a loss and their cures, on a small network with each kind of fault planted in it."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime as ort
import pytest

from candidate_runs import paired
from conversions import (
    FORMS,
    Calibration,
    exported,
    quantized_by,
    renamed,
    session,
    statically_quantized,
)
from support import write_model
from weaklink import remote
from weaklink.compare.causes import find_causes
from weaklink.compare.mending import mend
from weaklink.inputs import as_inputs
from weaklink.progress import Deadline, Reporter

NETWORK = """g (float[N, 3, 6, 6] x) => (float[N, 6] scores) {
    [first] c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    [relu1] r1 = Relu(c1)
    [second] c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2, b2)
    [norm] n2 = BatchNormalization(c2, gain, shift, mean, variance)
    [relu2] r2 = Relu(n2)
    [pool] p2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r2)
    [third] c3 = Conv(p2, w3, b3)
    [gate] g3 = Tanh(c3)
    [join] j3 = Add(g3, p2)
    [flatten] f = Flatten(j3)
    [head] scores = Gemm<transB = 1>(f, w4, b4)
}"""
IMAGES = np.random.default_rng(1).normal(size=(48, 3, 6, 6)).astype(np.float32)
# The causes are found on the first few images, and a mended file is judged on the others.
CHOSEN = 8


def network(path, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (16, 16, 1, 1), "w4": (6, 144)}
    weights = {name: rng.normal(size=x) / np.sqrt(np.prod(x[1:])) for name, x in shapes.items()}
    # Each class then has the same mean score, so that the decisions depend on the image.
    weights["w4"] = 3 * (weights["w4"] - weights["w4"].reshape(6, 16, 9).mean(2).repeat(9, 1))
    small = {name: rng.normal(0, 0.1, 16) for name in ("b1", "b2", "b3", "shift", "mean")}
    near_one = {name: rng.uniform(0.7, 1.3, 16) for name in ("gain", "variance")}
    return onnx.load(write_model(path, NETWORK, **weights, **small, **near_one, b4=np.zeros(6)))


def changed(model, change):
    graph = gs.import_onnx(model)
    graph.nodes += change({node.name: node for node in graph.nodes}, graph.tensors()) or []
    return exported(graph)


def scores_of(model):
    opened = session(model)
    return opened.run(None, {opened.get_inputs()[0].name: IMAGES[CHOSEN:]})[0]


def error_of(model, reference):
    expected = scores_of(reference)
    return np.linalg.norm(scores_of(model) - expected) / np.linalg.norm(expected)


@pytest.fixture
def reference(tmp_path):
    return network(tmp_path / "network.onnx")


@pytest.fixture
def investigate(client, tmp_path):
    def run(reference, candidate, rounds_float16=False, seconds=None):
        onnx.save(reference, tmp_path / "reference.onnx")
        onnx.save(candidate, tmp_path / "candidate.onnx")
        model = client.upload(tmp_path / "reference.onnx")
        pair = paired(model, tmp_path / "candidate.onnx", rounds_float16)
        return find_causes(pair, as_inputs(IMAGES[:CHOSEN]), Reporter(), Deadline(seconds))

    return run


def mended(investigation):
    mending = mend(investigation, Reporter(), Deadline(None))
    assert remote.is_export(mending.content)
    model = onnx.load_from_string(mending.content)
    onnx.checker.check_model(model)
    return model, [cure.kind for cure in mending.cures]


def operators_run(model, folder):
    """Lists the operators that ONNX Runtime runs, after its fusions."""
    session(model, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, str(folder / "run.onnx"))
    return [node.op_type for node in onnx.load(folder / "run.onnx").graph.node]


def coarse_weights(nodes, tensors):
    step = np.abs(tensors["w2"].values).max() / 2
    tensors["w2"].values = np.round(tensors["w2"].values / step) * step


def other_bias(nodes, tensors):
    tensors["b1"].values = tensors["b1"].values + np.float32([1, -1] * 8)


def other_operator(nodes, tensors):
    nodes["gate"].op = "Sigmoid"


def wrongly_spelled_out(nodes, tensors):
    """Writes Tanh(x) as 2 * Sigmoid(2 * x) - 1, with a wrong factor."""
    graph = gs.Graph()
    gate = nodes["gate"]
    (doubled,) = graph.layer(op="Mul", inputs=[gate.inputs[0], np.array(2, "f")], outputs=["d"])
    (squashed,) = graph.layer(op="Sigmoid", inputs=[doubled], outputs=["s"])
    (scaled,) = graph.layer(op="Mul", inputs=[squashed, np.array(5, "f")], outputs=["m"])
    gate.op = "Sub"
    gate.inputs = [scaled, gs.Constant("one", np.array(1, "f"))]
    return graph.nodes


def other_padding(nodes, tensors):
    nodes["first"].attrs["pads"] = [2, 2, 0, 0]


def other_epsilon(nodes, tensors):
    nodes["norm"].attrs["epsilon"] = 9.0


def no_activation(nodes, tensors):
    nodes["second"].inputs[0] = tensors["c1"]


def no_shortcut(nodes, tensors):
    nodes["flatten"].inputs[0] = tensors["g3"]


def outlying(nodes, tensors, factor=200, channels=(3, 7)):
    """Scales some channels of the first layer up, and back in the second. No score changes."""
    gains = np.ones(16, np.float32)
    gains[list(channels)] = factor
    tensors["w1"].values = tensors["w1"].values * gains[:, None, None, None]
    tensors["b1"].values = tensors["b1"].values * gains
    tensors["w2"].values = tensors["w2"].values / gains[:, None, None]


@pytest.mark.parametrize(
    ("fault", "form", "tensor", "kind"),
    [
        (coarse_weights, "qdq", "c2", "rounded_weights"),
        (coarse_weights, "dynamic", "c2", "rounded_weights"),
        (coarse_weights, "simplified", "n2", "rounded_weights"),
        (other_bias, "qoperator", "c1", "different_bias"),
        (other_bias, "dynamic", "c1", "different_bias"),
        (other_operator, "float16", "g3", "different_operator"),
        (wrongly_spelled_out, "float", "g3", "different_operator"),
        (other_padding, "qdq", "c1", "different_constant"),
        (other_epsilon, "re-exported", "n2", "different_constant"),
        (no_activation, "float", "r1", "different_operator"),
        (no_activation, "qdq", "r1", "different_operator"),
        (no_shortcut, "float", "f", "different_operator"),
    ],
)
def test_a_fault_is_found_and_mended_with_no_name_to_go_by(
    investigate, reference, fault, form, tensor, kind
):
    candidate = renamed(FORMS[form](changed(reference, fault), IMAGES))
    investigation = investigate(reference, candidate)
    first = investigation.diagnosis.causes[0]
    assert first.tensor == tensor
    assert first.kind == kind
    assert first.share > 0.5
    assert investigation.diagnosis.is_complete
    assert error_of(mended(investigation)[0], reference) < error_of(candidate, reference) / 3


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("high", "kind"), [(0.5, "clipping"), (600, "wide_range")])
def test_a_wrong_range_gets_a_better_one_and_keeps_its_integer_kernels(
    investigate, reference, tmp_path, form, high, kind
):
    ranges = {"c1": (0, high), "r1": (0, high)}
    candidate = statically_quantized(reference, IMAGES, form, ranges)
    investigation = investigate(reference, candidate)
    (cause,) = investigation.diagnosis.causes
    assert cause.tensor == "r1"
    assert cause.kind == kind
    model, cures = mended(investigation)
    assert cures == ["range"]
    assert error_of(model, reference) < 0.1
    kernels = [operators_run(each, tmp_path).count("QLinearConv") for each in (model, candidate)]
    assert kernels[0] == kernels[1] > 0


def test_a_range_that_a_pool_hands_on_is_one_cause(investigate, reference):
    ranges = dict.fromkeys(("n2", "r2", "p2"), (0, 0.3))
    investigation = investigate(reference, statically_quantized(reference, IMAGES, "QDQ", ranges))
    assert [cause.tensor for cause in investigation.diagnosis.causes] == ["r2"]
    assert error_of(mended(investigation)[0], reference) < 0.1


def test_a_scale_that_spoils_a_bias_comes_before_the_bias(investigate, reference):
    def widen(nodes, tensors):
        scale = nodes["second_quant"].inputs[1]
        scale.values = np.asarray(scale.values * np.float32(40))

    candidate = changed(FORMS["qoperator"](reference, IMAGES), widen)
    causes = investigate(reference, candidate).diagnosis.causes
    assert [cause.kind for cause in causes] == ["wide_range", "different_bias"]


def test_outlying_channels_are_named_and_the_nodes_to_exclude_cure_them(investigate, reference):
    from onnxruntime import quantization

    def quantize(**options):
        reader = Calibration("x", IMAGES)
        unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
        return quantized_by(
            quantization.quantize_static, reference, calibration_data_reader=reader,
            per_channel=True, **unsigned, **options,
        )  # fmt: skip

    reference = changed(reference, outlying)
    diagnosis = investigate(reference, quantize()).diagnosis
    (cause,) = (cause for cause in diagnosis.causes if cause.kind == "outlying_channels")
    assert cause.tensor == "r1"
    assert sorted(cause.channels) == [3, 7]
    assert "Channels" in cause.problem
    assert diagnosis.onnxruntime_argument == "nodes_to_exclude=['relu1', 'first', 'second']"
    assert error_of(quantize(nodes_to_exclude=diagnosis.nodes_to_exclude), reference) < 0.1


@pytest.mark.parametrize("is_in_both", [True, False])
def test_an_overflow_is_found_even_if_only_the_candidate_is_rescaled(
    investigate, reference, is_in_both
):
    rescaled = changed(reference, lambda *graph: outlying(*graph, 2**15, range(16)))
    candidate = FORMS["float16"](rescaled, IMAGES)
    investigation = investigate(rescaled if is_in_both else reference, candidate, True)
    diagnosis = investigation.diagnosis
    (cause,) = diagnosis.causes
    assert cause.tensor == "c1"
    assert cause.kind == "float16_overflow"
    assert diagnosis.onnxruntime_argument.startswith("node_block_list=['first', 'relu1'")
    assert diagnosis.errors[-1].error is None
    assert mended(investigation)[1] == ["remove"]


def test_restored_weights_are_not_quantized_again_by_the_runtime(investigate, reference):
    def large_inputs(nodes, tensors):
        """No range for each filter suits weights whose inputs differ so in size."""
        outlying(nodes, tensors, 1 / 500)

    reference = changed(reference, large_inputs)
    investigation = investigate(reference, FORMS["qdq"](reference, IMAGES))
    model, cures = mended(investigation)
    assert "half_reference" in cures
    assert error_of(model, reference) < 0.1


def test_two_faults_are_both_found_though_one_lies_behind_the_other(investigate, reference):
    candidate = changed(changed(reference, other_bias), other_epsilon)
    diagnosis = investigate(reference, candidate).diagnosis
    assert {cause.tensor for cause in diagnosis.causes} == {"c1", "n2"}
    assert diagnosis.divergence_left < 1e-6
    assert diagnosis.nodes_to_exclude == []
    local = {entry.tensor for entry in diagnosis.errors if entry.local_error > 1e-4}
    assert local == {"c1", "n2"}
    assert all(entry.error > 1e-4 for entry in diagnosis.errors)


def test_models_that_were_trained_apart_have_no_cause(investigate, reference, tmp_path):
    investigation = investigate(reference, network(tmp_path / "other.onnx", seed=5))
    assert investigation.diagnosis.causes == []
    assert "trained apart" in investigation.diagnosis.note
    assert mend(investigation, Reporter(), Deadline(None)).content is None


def test_a_twin_with_other_operators_has_no_cause(investigate, reference):
    assert investigate(reference, FORMS["re-exported"](reference, IMAGES)).diagnosis.causes == []


def test_no_small_patch_mends_noise_in_every_layer(investigate, tmp_path):
    rng = np.random.default_rng(0)
    layers = "\n".join(f"x{n + 1} = Conv(x{n}, w{n})" for n in range(12))
    text = f"""g (float[N, 3, 6, 6] x0) => (float[N, 108] scores) {{
        {layers}
        scores = Flatten(x12)
    }}"""
    turns = {f"w{n}": np.linalg.qr(rng.normal(size=(3, 3)))[0][..., None, None] for n in range(12)}
    noisy = {
        name: x + 0.15 * np.linalg.qr(rng.normal(size=(3, 3)))[0][..., None, None]
        for name, x in turns.items()
    }
    reference = onnx.load(write_model(tmp_path / "deep.onnx", text, **turns))
    investigation = investigate(
        reference, onnx.load(write_model(tmp_path / "noisy.onnx", text, **noisy))
    )
    assert len(investigation.diagnosis.causes) > 2
    mending = mend(investigation, Reporter(), Deadline(None))
    assert mending.content is None
    assert mending.refusal.startswith("No small patch will do.")


def test_a_spent_budget_still_gives_the_first_cause_and_says_so(investigate, reference):
    diagnosis = investigate(reference, changed(reference, other_bias), seconds=0).diagnosis
    assert diagnosis.causes[0].tensor == "c1"
    assert "time budget" in diagnosis.note
