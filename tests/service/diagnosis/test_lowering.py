"""A lowered model computes what its file does, and closes again into the file's own nodes."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import conversions
from candidate_runs import paired
from support import write_model
from weaklink import remote
from weaklink.inputs import as_inputs
from weaklink_service.diagnosis.cures import Cure, Place
from weaklink_service.diagnosis.lowering import Lowered, lower
from weaklink_service.diagnosis.patching import as_file, patched
from weaklink_service.diagnosis.runner import Runner, relative_error
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.engine.shipped import ShippedFile
from weaklink_service.graph.float16 import with_roundings
from weaklink_service.graph.load import load
from weaklink_service.limits import Limits

# It has every operator that has an integer form which is opened.
NETWORK = """g (float[N, 3, 8, 8] x) => (float[N, 5] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, first, bias)\n a = LeakyRelu<alpha = 0.2>(c)
    d = Conv<group = 6, pads = [1, 1, 1, 1]>(a, depthwise)\n gate = Sigmoid(d)\n m = Mul(d, gate)
    s = Add(m, a)\n high = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(s)
    mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(s)
    both = Concat<axis = 1>(high, mean)\n p = GlobalAveragePool(both)\n f = Reshape(p, rows)
    h = MatMul(f, hidden)\n logits = Gemm<transB = 1, alpha = 0.5>(h, head, offsets)
    y = Softmax<axis = 1>(logits) }"""
IMAGES = np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype(np.float32)
UNSIGNED = quantization.QuantType.QUInt8


def network(path, opset):
    rng = np.random.default_rng(1)
    shapes = {"first": (6, 3, 3, 3), "bias": 6, "depthwise": (6, 1, 3, 3), "hidden": (12, 7)}
    shapes |= {"head": (5, 7), "offsets": 5}
    weights = {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}
    return write_model(path, NETWORK, opset, rows=[-1, 12], **weights)


def static(form, **options):
    def convert(path, target):
        reader = conversions.Calibration("x", IMAGES)
        quantization.quantize_static(
            path, target, reader, quantization.QuantFormat[form], activation_type=UNSIGNED,
            reduce_range=True, **options,
        )  # fmt: skip

    return convert


def dynamic(**options):
    return lambda path, target: quantization.quantize_dynamic(
        path, target, weight_type=UNSIGNED, **options
    )


def half(keep_io_types):
    return lambda path, target: onnx.save(
        convert_float_to_float16(onnx.load(path), keep_io_types=keep_io_types), target
    )


def with_one_zero_point(path, target):
    """QLinearConv lets channels with their own scales share a zero point. DequantizeLinear does not."""
    static("QOperator", per_channel=True)(path, target)
    model = onnx.load(target)
    (zeros,) = (x for x in model.graph.initializer if x.name == "first_zero_point")
    zeros.CopyFrom(onnx.numpy_helper.from_array(np.zeros((), np.int8), zeros.name))
    onnx.save(model, target)


CONVERSIONS = {
    "QOperator": (static("QOperator"), 13),
    "QOperator by channel": (static("QOperator", per_channel=True), 13),
    "QOperator by channel in opset 11": (static("QOperator", per_channel=True), 11),
    "QOperator with one zero point": (with_one_zero_point, 13),
    "QDQ": (static("QDQ", per_channel=True), 13),
    "dynamic": (dynamic(), 13),
    "dynamic by channel": (dynamic(per_channel=True), 13),
    "float16 inside": (half(keep_io_types=True), 13),
    "float16 throughout": (half(keep_io_types=False), 13),
}


@pytest.fixture(scope="module", params=CONVERSIONS)
def source(request, tmp_path_factory):
    convert, opset = CONVERSIONS[request.param]
    folder = tmp_path_factory.mktemp("lowering")
    convert(network(folder / "float.onnx", opset), folder / "converted.onnx")
    return load({"": folder / "converted.onnx"}, Limits())


def test_no_integer_operator_is_left(source):
    used = {node.op_type for node in lower(source).wiring.data_nodes}
    assert not [op for op in used if op.startswith(("QLinear", "QGemm")) or "Integer" in op]


def test_every_tensor_is_the_files_own(source):
    """An integer may differ by a step, where a sum in float falls on the other side of a half."""
    wiring = lower(source).wiring
    batch = IMAGES[:1].astype(source.dtype)
    got = Runner(wiring, batch).trace(batch)
    names = [name for node in source.proto.graph.node for name in node.output if name in got]
    rounded = with_roundings(source)
    session = Session(rounded.exposing(names), Device("cpu", lanes=1), optimise=False)
    expected = dict(zip(names, session.run(batch.astype(rounded.dtype)), strict=True))
    assert "y" in expected
    for name, values in expected.items():
        if values.dtype.kind == "f":
            assert relative_error(got[name].astype("f"), values) < 0.01, name
        else:
            assert np.abs(got[name].astype(int) - values).max() <= 1, name


def test_with_no_cure_the_file_has_its_own_nodes(source):
    lowered = lower(source)
    model = as_file(patched(source, lowered, lowered.wiring, []))
    assert sorted(map(str, model.graph.node)) == sorted(map(str, source.proto.graph.node))
    assert model.opset_import == source.proto.opset_import
    assert model.graph.input == source.proto.graph.input


def test_nodes_that_stay_open_run_in_a_default_session(source):
    """The reference is the file itself, so a cure that restores a node changes nothing."""
    lowered = lower(source)
    wiring = lowered.wiring
    layer = next(node for node in wiring.data_nodes if node.op_type == "Conv")
    place = Place(layer.output[0], layer.output[0], {layer.input[0]: layer.input[0]})
    restored = patched(source, lowered, wiring, [Cure("reference", [place])])
    got, expected = (ShippedFile(x).run(IMAGES[0])["y"] for x in (restored, source))
    assert got == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("per_channel", [False, True])
def test_an_open_layer_keeps_its_bias_in_an_old_opset(tmp_path, per_channel):
    convert = static("QOperator", per_channel=per_channel)
    convert(network(tmp_path / "m.onnx", 11), tmp_path / "q.onnx")
    source = load({"": tmp_path / "q.onnx"}, Limits())
    wiring = lower(source).wiring
    all_open = patched(source, Lowered(wiring, openings=[]), wiring, [])
    got, expected = (ShippedFile(x).run(IMAGES[0])["y"] for x in (all_open, source))
    assert got == pytest.approx(expected, abs=0.01)


def test_a_file_with_a_scale_for_each_channel_is_diagnosed_in_an_old_opset(client, tmp_path):
    reference = network(tmp_path / "m.onnx", 11)
    static("QOperator", per_channel=True)(reference, tmp_path / "q.onnx")
    pair = paired(client.upload(reference), tmp_path / "q.onnx")
    findings = remote.diagnose(pair, as_inputs(IMAGES[:2]), np.inf, lambda _: None)
    assert "c" in findings.errors
