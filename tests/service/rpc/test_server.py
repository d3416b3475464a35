"""The shared service: who may call it, how it is shared, and what it survives."""

import os
import shutil
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import onnx
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

import weaklink
from serving import Served, endless_request, free_port, looping_model, messages
from support import DEMO_MODEL, Family, wait_for
from weaklink import remote
from weaklink.remote import batches, grpc_transport
from weaklink_proto import SERVICE, possession
from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service import __main__ as server_main
from weaklink_service import health
from weaklink_service.health import is_serving

UPLOADS = int(os.environ.get("WEAKLINK_TEST_UPLOADS", 12))


def variant(path, seed):
    model = onnx.load(DEMO_MODEL)
    rng = np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        tensor.raw_data = (values * rng.uniform(0.8, 1.2, values.shape)).astype("f").tobytes()
    onnx.save(model, path)
    return path


@pytest.fixture(autouse=True)
def patient_health_checks(monkeypatch):
    monkeypatch.setattr(health, "TIMEOUT_SECONDS", 300)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A server with a token and a low limit on responses, for the tests that leave it as it is."""
    folder = tmp_path_factory.mktemp("guarded")
    with Served(folder, token="secret", max_response_bytes="100kB") as server:
        yield server


def stuck_call(server, tmp_path):
    """Start a call that never ends, and return it with its worker once that is busy."""
    identifier = server.upload(looping_model(tmp_path / "stuck.onnx").read_bytes())
    server.describe(identifier)
    (worker,) = server.family.members("workers.main")
    idle = worker.cpu_times().user
    call = server.stub.Predict(endless_request(identifier))
    wait_for(lambda: worker.cpu_times().user > idle + 0.1)
    return call, worker


def test_every_call_but_the_health_check_needs_the_token(guarded):
    paths = [f"/{SERVICE.full_name}/{method.name}" for method in SERVICE.methods]
    wrong = [(), [("authorization", "Bearer secre")], [("authorization", "secret")]]
    for path in [*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
        for metadata in wrong:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                list(guarded.channel.stream_stream(path)(iter([b""]), metadata=metadata))
    assert is_serving(guarded.address)
    with pytest.raises(weaklink.ServiceError, match="WEAKLINK_TOKEN"):
        guarded.connect(token="wrong")


def test_the_token_admits_a_caller_and_reaches_no_log_or_worker(guarded):
    with guarded.connect(token="secret\n") as client:
        assert client.upload(DEMO_MODEL).classes == 10
    request = reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICE.full_name)
    reflection = reflection_pb2_grpc.ServerReflectionStub(guarded.channel)
    (reply,) = reflection.ServerReflectionInfo(
        iter([request]), metadata=[("authorization", "Bearer secret")]
    )
    assert reply.file_descriptor_response.file_descriptor_proto
    assert "secret" not in (guarded.folder / "log").read_text()
    (worker,) = guarded.family.members("workers.main")
    assert "WEAKLINK_TOKEN" not in worker.environ()


def test_the_limit_on_responses_lets_a_model_be_exported(guarded, ready):
    with guarded.connect(token="secret") as client:
        model = client.upload(DEMO_MODEL)
        assert len(remote.export_gains(model, {})) > 100_000
        assert possession(model.files.paths) not in (guarded.folder / "log").read_text()
        with pytest.raises(weaklink.InputError, match="WEAKLINK_MAX_RESPONSE_BYTES"):
            model.activations(ready[0][:20], "relu1")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"WEAKLINK_LISTEN": "0.0.0.0:0"}, "needs a token"),
        ({"WEAKLINK_LISTEN": "50051"}, "HOST:PORT"),
        ({"WEAKLINK_MAX_MEMORY": "lots"}, "WEAKLINK_MAX_MEMORY"),
        ({"WEAKLINK_TLS_CERT": __file__}, "needs both"),
    ],
)
def test_unsafe_or_wrong_settings_stop_the_server(settings, cause, monkeypatch, capsys):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(server_main, "Server", lambda _: pytest.fail("the server was started"))
    assert server_main.main(private=None) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message


def test_no_token_goes_to_another_host_in_the_clear(monkeypatch):
    monkeypatch.setattr(grpc, "insecure_channel", lambda *_: pytest.fail("a channel was opened"))
    with pytest.raises(weaklink.InputError, match="in the clear"):
        weaklink.connect("gpu-box.invalid:50051", token="secret")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_tls(tmp_path):
    cert = tmp_path / "cert.pem"
    key = tmp_path / "key.pem"
    probe = tmp_path / "h"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    with Served(tmp_path, tls_cert=cert, tls_key=key, health_socket=probe) as server:
        with weaklink.connect(f"tls://{server.address}", tls_ca=cert) as client:
            assert client.upload(DEMO_MODEL).classes == 10
        for address, cause in (
            (server.address, "needs tls://"),
            (f"tls://{server.address}", "WEAKLINK_TLS_CA"),
        ):
            with pytest.raises(weaklink.ServiceError, match=cause):
                weaklink.connect(address)
        assert is_serving(f"unix:{probe}")


def test_a_port_that_is_in_use_is_explained(guarded):
    second = guarded.family.run("serve", "--listen", guarded.address)
    assert second.returncode == 3
    assert "in use" in second.stderr


def test_mismatches_of_device_and_version_are_explained(guarded, monkeypatch):
    with pytest.raises(weaklink.ServiceError, match="the server runs on cpu"):
        guarded.connect(token="secret", device="cuda")
    monkeypatch.setattr(grpc_transport, "PROTOCOL", 99)
    with pytest.raises(weaklink.ServiceError, match=r"protocol 99.*protocol 3.*Upgrade"):
        guarded.connect(token="secret")


@pytest.mark.slow
def test_eight_clients_get_their_own_flips_while_health_checks_answer(
    client, ready, tmp_path, monkeypatch
):
    # Each client's sweep takes two calls.
    monkeypatch.setattr(batches, "BATCH_ROWS", 10)
    x = ready[0][:20]
    models = [variant(tmp_path / f"{seed}.onnx", seed) for seed in range(8)]
    port = free_port()
    # Fewer places than clients, so that some are refused and try again.
    with Served(tmp_path, max_calls=6, metrics_listen=f"127.0.0.1:{port}") as server:

        def sweep(model):
            with server.connect() as own:
                return list(own.upload(model).sweep(x))

        with ThreadPoolExecutor(8) as threads:
            futures = [threads.submit(sweep, model) for model in models]
            checks = []
            wait_for(
                lambda: checks.append(is_serving(server.address)) or all(f.done() for f in futures),
                300,
            )
        assert len(checks) > 5
        assert all(checks)
        metrics = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        assert 'weaklink_calls_total{method="Sweep",status="OK"} 16.0' in metrics
        assert "RESOURCE_EXHAUSTED" in {event.get("status") for event in server.events()}
    for model, future in zip(models, futures, strict=True):
        assert future.result() == list(client.upload(model).sweep(x))


@pytest.mark.slow
def test_memory_and_the_cache_stay_level_over_many_uploads(ready, tmp_path):
    with (
        Served(tmp_path, resident_models=3, cache_bytes="900kB") as server,
        server.connect() as client,
    ):
        first = client.upload(DEMO_MODEL)
        memory = []
        expected = first.predict(ready[0][:2])
        for seed in range(UPLOADS):
            client.upload(variant(tmp_path / "m.onnx", seed)).predict(ready[0][:2])
            memory.append(server.memory())
        print(f"Memory after 5 and {UPLOADS} uploads: {memory[4] >> 20} and {memory[-1] >> 20} MiB")
        assert memory[-1] < 1.1 * memory[4]
        stored = [x for x in (tmp_path / "cache").rglob("*") if x.is_file()]
        assert sum(x.stat().st_size for x in stored) < 900_100
        assert {x.name for x in stored} == {"0", "names.json"}
        # The server has forgotten the first model by now.
        assert np.array_equal(first.predict(ready[0][:2]), expected)


@pytest.mark.slow
def test_more_than_eight_models_take_turns_with_no_restart(ready, tmp_path):
    with Served(tmp_path) as server, server.connect() as client:
        models = [client.upload(variant(tmp_path / f"{n}.onnx", n)) for n in range(10)]
        workers = server.family.members("workers.main")
        for model in models * 2:
            model.predict(ready[0][:2])
        assert len(workers) == 10
        assert server.family.members("workers.main") == workers


def test_cancelling_frees_the_device_and_overload_says_when_to_retry(tmp_path):
    with Served(tmp_path, max_calls=1) as server:
        call, worker = stuck_call(server, tmp_path)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED") as busy:
            server.stub.Upload(iter(messages({"": b""})))
        assert "retry-after" in dict(busy.value.trailing_metadata())
        assert is_serving(server.address)
        call.cancel()
        with server.connect() as client:
            assert client.upload(DEMO_MODEL).classes == 10
        assert not worker.is_running()


def test_sigterm_lets_a_running_call_finish(ready, tmp_path):
    # A small memory splits the sweep into many groups, so it is still running after its first.
    with Served(tmp_path, by_command=True, drain_seconds=300) as server:
        batch = pb.Batch(
            model=pb.ModelRef(id=server.upload(DEMO_MODEL.read_bytes())),
            images=encode(ready[0][:200]),
            memory_bytes=8 << 20,
        )
        stream = server.stub.Sweep(pb.SweepRequest(batch=batch))
        next(stream)
        server.process.terminate()
        assert list(stream)[-1].HasField("method")
        assert server.process.wait() == 0
        assert [x["event"] for x in server.events() if x["event"] != "call"] == [
            "listening",
            "draining",
            "stopped",
        ]
        assert server.family.members() == []


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_an_audit_goes_on_through_a_restart(short_data, short_audit, tmp_path, how):
    with Served(tmp_path) as server:
        arguments = (DEMO_MODEL, short_data, "-o", tmp_path / "out", "--preprocess", "unit")
        audit = Family().start("audit", *arguments, "--server", server.address)
        wait_for(lambda: list(tmp_path.glob("out/progress/sweep*")))
        server.process.send_signal(how)
        server.process.communicate()
        server.start()
        assert audit.communicate()[0]
        # The cache survived.
        assert [event.get("method") for event in server.events()].count("Upload") == 1
    got = weaklink.load(tmp_path / "out")
    assert got.flips == short_audit.flips
    assert got.graphs == short_audit.graphs
    assert got.weakest == short_audit.weakest
