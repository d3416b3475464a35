"""The calls that return weights: who gets them, and that they arrive whole."""

import hashlib

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support import DEMO_MODEL, two_layers, write_model
from weaklink import errors, remote
from weaklink.remote.batches import call_without_images
from weaklink_proto import SERVICE
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.analyses import map_export
from weaklink_service.workers import weight_handlers

WEIGHT_CALLS = ["ExportGains", "ExportMap", "GetMapGraph", "GetFilters"]


def call(model, method, **fields):
    request = getattr(pb, f"{method}Request")(**fields)
    return call_without_images(model, request, getattr(pb, f"{method}Response"))


def scores_of(content, images):
    session = ort.InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, {"image": images})[0]


@pytest.fixture
def model(client):
    return client.upload(DEMO_MODEL).using("relu2")


def test_every_call_that_sends_a_file_or_takes_a_proof_is_tested_here():
    suspects = {
        method.name
        for method in SERVICE.methods
        if "proof" in method.input_type.fields_by_name
        or "chunk" in method.output_type.fields_by_name
    }
    # That one needs a candidate, and test_two_models.py tests the proofs of all such calls.
    assert suspects == {*WEIGHT_CALLS, "ExportCures"}


@pytest.mark.parametrize("method", WEIGHT_CALLS)
def test_weights_go_only_to_a_caller_who_has_the_files(model, method):
    for known_hash in ("", model.files.id, model.files.hashes[""]):
        with pytest.raises(errors.InputError, match="does not show that you have"):
            call(model, method, proof=known_hash)
    documented_proof = hashlib.sha256(b"weaklink" + DEMO_MODEL.read_bytes()).hexdigest()
    assert call(model, method, proof=documented_proof)


def test_the_proof_covers_the_external_data_too(client, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(DEMO_MODEL), path, save_as_external_data=True, location="weights.bin")
    model = client.upload(path)
    without_the_weights = hashlib.sha256(b"weaklink" + path.read_bytes()).hexdigest()
    with pytest.raises(errors.InputError, match="does not show that you have"):
        call(model, "ExportGains", proof=without_the_weights)
    assert len(remote.export_gains(model, {})) > (tmp_path / "weights.bin").stat().st_size


def test_results_that_come_in_many_chunks_are_the_same(model, ready, monkeypatch):
    (layer,) = model.layers
    gains = {layer.tensor: np.linspace(0, 1, layer.channels)}
    content = remote.export_gains(model, gains)
    filters = remote.get_filters(model)
    monkeypatch.setattr(weight_handlers, "CHUNK_BYTES", 1000)
    assert remote.export_gains(model, gains) == content
    assert np.array_equal(remote.get_filters(model)[layer.tensor], filters[layer.tensor])
    with_map, _ = remote.export_map(model)
    assert remote.is_export(with_map)
    images = ready[0][:2]
    assert scores_of(with_map, images) == pytest.approx(scores_of(DEMO_MODEL, images), abs=1e-5)


def test_filters_are_the_weights_of_each_channel(client, tmp_path):
    first = [[1, 2, 3], [4, 5, 6]]
    second = [[7, 8], [9, 10], [11, 12]]
    model = client.upload(two_layers(tmp_path / "m.onnx", first, second, np.eye(3)))
    filters = remote.get_filters(model.using(["a", "b"]))
    assert {tensor: rows.tolist() for tensor, rows in filters.items()} == {"a": first, "b": second}


def test_a_grouped_convolution_has_no_filters_to_compare(client, tmp_path):
    text = """g (float[N, 2, 2, 2] x) => (float[N, 3] scores) {
        c = Conv<group = 2>(x, w)\n a = Relu(c)\n f = Flatten(a)\n scores = MatMul(f, head) }"""
    path = write_model(tmp_path / "m.onnx", text, w=np.ones((2, 1, 1, 1)), head=np.ones((8, 3)))
    assert remote.get_filters(client.upload(path).using("a")) == {}


@pytest.mark.parametrize("gains", [np.zeros(3), np.full(32, np.nan)])
def test_gains_must_be_a_number_for_each_channel(model, gains):
    with pytest.raises(errors.InputError, match="gains of 'relu2' must be 32 finite values"):
        remote.export_gains(model, {"relu2": gains})


def test_a_map_that_would_not_fit_in_the_file_is_refused(client, tmp_path, monkeypatch):
    monkeypatch.setattr(map_export, "LARGEST_FILE", DEMO_MODEL.stat().st_size)
    with pytest.raises(errors.InputError, match=r"too large for one ONNX file\. Choose a later"):
        client.export_map(DEMO_MODEL, tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []
