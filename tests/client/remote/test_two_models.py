"""A call that names two models: who may make it, and how both reach the service and stay there."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from candidate_runs import classes_of, described, paired
from in_process import connect_in_process
from support import DEMO_MODEL, demo_with
from weaklink import errors, remote
from weaklink.inputs import as_inputs
from weaklink.remote import batches
from weaklink.remote.model_files import ModelFiles
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import BusyError, UnknownModelError
from weaklink_service.rpc.servicer import TAKE_A_CANDIDATE
from weaklink_service.settings import Settings
from weaklink_service.workers.store import Store


@pytest.fixture
def upside_down(tmp_path):
    """A candidate that ranks the classes in reverse, and that no service has seen."""
    after = "y = Neg(scores)"
    return demo_with(
        tmp_path / "c.onnx", after=after, gives="float[N, 10] y", producer=str(tmp_path)
    )


@pytest.fixture
def uploads(monkeypatch):
    """The path of each model that is uploaded, in order."""
    paths = []
    upload = ModelFiles.upload
    monkeypatch.setattr(
        ModelFiles, "upload", lambda files: paths.append(files.path) or upload(files)
    )
    return paths


def put(store, path):
    files = ModelFiles.find(path)
    return store.put(files.parts, iter([path.read_bytes()]))


def test_only_the_model_that_is_missing_is_uploaded(client, ready, upside_down, uploads):
    model = client.upload(DEMO_MODEL)
    uploads.clear()
    images = ready[0][:3]
    assert np.allclose(
        paired(model, upside_down).predict(images), -model.predict(images), atol=1e-4
    )
    described(paired(model, upside_down), images)
    assert uploads == [upside_down]


def test_a_service_that_has_neither_model_gets_both(client, ready, upside_down, uploads, tmp_path):
    reference = demo_with(tmp_path / "m.onnx", producer=str(tmp_path))
    model = replace(client.upload(DEMO_MODEL), files=ModelFiles.find(reference))
    uploads.clear()
    assert classes_of(paired(model, upside_down), ready[0][:1]) != classes_of(model, ready[0][:1])
    assert uploads == [reference, upside_down]


@pytest.mark.parametrize("lacking", ["proof", "reference_proof"])
def test_the_caller_must_have_both_files(client, ready, upside_down, monkeypatch, lacking):
    pair = paired(client.upload(DEMO_MODEL), upside_down)
    # The worker then has the candidate ready, which must not spare a later caller the proof.
    described(pair, ready[0])
    message = batches._candidate_message(pair.candidate, pair.files)
    path = upside_down if lacking == "proof" else DEMO_MODEL
    setattr(message, lacking, hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setattr(batches, "_candidate_message", lambda *_: message)
    for method in TAKE_A_CANDIDATE:
        request, response_type = (getattr(pb, method + kind) for kind in ("Request", "Response"))
        with pytest.raises(errors.InputError, match="does not show that you have"):
            batches.call_without_images(pair, request(), response_type)


def test_a_mended_file_is_never_sent_without_a_candidates_proofs(client):
    model = client.upload(DEMO_MODEL)
    with pytest.raises(errors.InputError, match="needs a candidate"):
        batches.call_without_images(model, pb.ExportCuresRequest(), pb.ExportCuresResponse)


def test_other_calls_refuse_a_candidate(client, ready, upside_down):
    pair = paired(client.upload(DEMO_MODEL), upside_down)
    with pytest.raises(errors.InputError, match="Sweep takes no candidate"):
        list(pair.sweep(ready[0][:1]))
    with pytest.raises(errors.InputError, match="as it ships only with no channel off"):
        list(remote.predict(pair, as_inputs(ready[0][:1]), [("relu2", 0)]))
    with pytest.raises(errors.InputError, match="needs a candidate"):
        described(replace(pair, candidate=None), ready[0])


def test_the_store_keeps_the_models_of_a_call(tmp_path):
    paths = [demo_with(tmp_path / f"{name}.onnx", producer=name) for name in "abcd"]
    store = Store(Settings(cache_dir=tmp_path / "cache", cache_bytes=3 * paths[0].stat().st_size))
    first, second, third = (put(store, path) for path in paths[:3])
    with store.holding(first, second):
        fourth = put(store, paths[3])
        with pytest.raises(UnknownModelError):
            store.parts(third)
        with store.holding(fourth), pytest.raises(BusyError, match="in use"):
            put(store, paths[2])
        assert store.parts(first)
        assert store.parts(second)
    assert store.parts(put(store, paths[2]))


def test_a_cache_with_room_for_one_model_says_so(ready, upside_down, monkeypatch):
    monkeypatch.setenv("WEAKLINK_CACHE_BYTES", str(3 * DEMO_MODEL.stat().st_size // 2))
    with connect_in_process(lanes=1) as client:
        pair = paired(client.upload(DEMO_MODEL), upside_down)
        with pytest.raises(errors.ServiceError, match="room for both models"):
            described(pair, ready[0])


def test_large_images_go_in_calls_that_fill_every_lane(client, monkeypatch):
    model = client.upload(DEMO_MODEL)
    monkeypatch.setattr(
        model.transport, "info", replace(model.transport.info, call_bytes=1, lanes=4)
    )
    images = as_inputs(np.zeros((6, 1, 28, 28), np.float32))
    assert [len(batch) for batch in remote.decide(model, images, as_shipped=True)] == [4, 2]


@pytest.mark.slow
def test_a_real_worker_runs_the_candidate(socket_client, client, ready, upside_down):
    here, there = (paired(x.upload(DEMO_MODEL), upside_down) for x in (client, socket_client))
    assert np.array_equal(there.predict(ready[0][:3]), here.predict(ready[0][:3]))
    assert described(there, ready[0]).candidate.milliseconds > 0
