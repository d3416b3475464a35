"""An export of a quantized model keeps its integer kernels, and its figures are those of the file."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.quantization import QuantType

from support import quantized
from weaklink import export, remote
from weaklink.repair.steering import steps

SIGNED = {"activation_type": QuantType.QInt8, "weight_type": QuantType.QInt8, "reduce_range": True}
FORMS = {
    "QDQ uint8": {},
    "QDQ uint8 per channel": {"per_channel": True},
    "QDQ int8": SIGNED,
    "QDQ int8 per channel": SIGNED | {"per_channel": True},
    "QDQ that keeps its Relu nodes": {"extra_options": {"QDQKeepRemovableActivations": True}},
    "QOperator": {"form": "QOperator"},
    "QOperator per channel": {"form": "QOperator", "per_channel": True},
}
WEIGHTED_KERNELS = ("Conv", "Gemm", "MatMul")


@pytest.fixture(scope="module")
def models(ready, tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    return {
        form: quantized(folder / f"{form}.onnx", ready[0][:40], **options)
        for form, options in FORMS.items()
    }


def default_session(path, optimised=None):
    options = ort.SessionOptions()
    options.log_severity_level = 3
    if optimised:
        options.optimized_model_filepath = str(optimised)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def kernels(path, scratch):
    """The convolutions and dense layers that a default session runs, integer or not."""
    default_session(path, scratch / "optimised.onnx")
    operators = (node.op_type for node in onnx.load(scratch / "optimised.onnx").graph.node)
    return Counter(op for op in operators if op.endswith(WEIGHTED_KERNELS))


def predictions(path, x):
    return default_session(path).run(None, {"image": x})[0].argmax(axis=1)


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_on_any_layer_keeps_every_integer_kernel(client, ready, models, tmp_path, form):
    model = client.upload(models[form])
    model = model.using(model.all_layers)
    with_means = model.filled(model.means(ready[0][:8]))
    expected = kernels(models[form], tmp_path)
    assert expected["QLinearConv"] >= 3
    path = tmp_path / "export.onnx"
    channels = [(layer.tensor, layer.channels - 1) for layer in model.layers]
    # Neighbouring masks could make up for each other, so every third layer is taken too.
    for off in (channels, channels[::3], channels[1::3], channels[2::3]):
        for suppressing in (model, with_means):
            path.write_bytes(remote.export_gains(suppressing, export.gains_without(model, off)))
            onnx.checker.check_model(path)
            assert kernels(path, tmp_path) == expected, off


@pytest.mark.parametrize("form", ["QDQ int8", "QDQ that keeps its Relu nodes", "QOperator"])
def test_the_file_suppresses_as_the_engine_does(client, ready, models, form):
    x = ready[0][:2]
    model = client.upload(models[form])
    model = model.using(model.all_layers)
    off = [(layer.tensor, index) for index, layer in enumerate(model.layers[3:12])]
    unoptimised = ort.SessionOptions()
    unoptimised.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL

    def exported_scores(suppressing):
        content = remote.export_gains(suppressing, export.gains_without(model, off))
        session = ort.InferenceSession(content, unoptimised, providers=["CPUExecutionProvider"])
        return session.run(None, {"image": x})[0]

    assert exported_scores(model) == pytest.approx(model.predict(x, off), abs=1e-5)
    # The file rounds a mean to a value that the layer can store.
    with_means = model.filled(model.means(x))
    gap = float(np.abs(with_means.predict(x, off) - model.predict(x, off)).max())
    assert exported_scores(with_means) == pytest.approx(with_means.predict(x, off), abs=gap / 4)


@pytest.mark.parametrize("form", ["QDQ int8 per channel", "QOperator"])
def test_a_repairs_figures_are_those_of_the_integer_file(client, ready, models, tmp_path, form):
    x, y = ready[0][:100], ready[1][:100]
    channel = (client.upload(models[form]).layers[0].tensor, 14)
    options = {"off": [channel], "suppress": "mean", "max_accuracy_loss": 1}
    result = client.repair(models[form], (x, y), export=tmp_path / "m.onnx", **options)
    assert kernels(result.exported, tmp_path) == kernels(models[form], tmp_path)
    assert result.summary.before.accuracy == np.mean(predictions(models[form], x) == y)
    assert result.summary.after.accuracy == np.mean(predictions(result.exported, x) == y)


@pytest.mark.usefixtures("quick_analyses")
def test_a_steerings_figures_are_those_of_the_integer_file(
    client, ready, models, tmp_path, monkeypatch
):
    model = models["QDQ int8 per channel"]
    data = ready[0][:30], ready[1][:30]
    x, y = ready[0][30:130], ready[1][30:130]
    audit = client.audit(model, data, holdout=(x, y), layers=["relu1"], images=False)
    # The search is not what is tested, so it is given all the channels that cause the flip.
    pair = audit.dictionary.pairs()[0]
    channels = tuple(audit.dictionary.channels(before=pair.before, after=pair.after))
    monkeypatch.setattr(steps.SteerCommand, "_choose", lambda *_: channels)
    monkeypatch.setattr(steps, "_require_achievement", lambda *_: None)
    given = {"model": model, "data": data, "holdout": (x, y), "max_accuracy_loss": 1}
    result = client.steer(audit, pair.before, pair.after, export=tmp_path / "m.onnx", **given)
    assert kernels(result.exported, tmp_path) == kernels(model, tmp_path)
    assert result.before.predictions != result.after.predictions
    for tally, path in ((result.before, model), (result.after, result.exported)):
        assert tally.predictions == np.bincount(predictions(path, x), minlength=10).tolist()
        assert tally.accuracy == np.mean(predictions(path, x) == y)
