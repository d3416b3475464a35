"""A failure's reason crosses the wire, and each kind of caller gets advice in its own terms."""

import pickle
import re

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from serving import Served
from support import DEMO_MODEL, ROOT, demo_with, run, write_model
from weaklink import errors
from weaklink_proto.tensors import encode
from weaklink_proto.v1 import weaklink_pb2 as pb

ONLY_37_BY_37 = """g (float[N, 1, H, W] x) => (float[N, 2] scores) {
    c = Conv(x, w)\n a = Relu(c)\n f = Flatten(a)\n scores = MatMul(f, head) }"""


def test_a_refusal_has_a_type_in_python_and_a_flag_in_the_terminal(client, ready, tmp_path):
    path = demo_with(tmp_path / "m.onnx", after="p = Sigmoid(scores)", gives="float[N, 10] p")
    with pytest.raises(errors.NeedsTaskError, match="task=") as raised:
        client.audit(path, ready, task="classify", threshold=0.3)
    assert (raised.value.suggestion, "--" in str(raised.value)) == ("multi-label", False)
    said = run("layers", path, "--task", "classify", "--threshold", 0.3)
    assert "Pass --task multi-label." in said.stderr


def test_the_size_of_the_images_is_the_last_guess_for_a_free_input(client, tmp_path):
    weights = {"w": np.ones((2, 1, 1, 1)), "head": np.ones((2 * 37 * 37, 2))}
    path = write_model(tmp_path / "m.onnx", ONLY_37_BY_37, **weights)
    assert client.upload(path, size_hint=(37, 37)).layers[0].shape == (2, 37, 37)
    # What one caller hinted is not remembered for the next.
    with pytest.raises(errors.NeedsShapeError):
        client.upload(path)
    assert "--size 224x224" in run("layers", path).stderr


def test_another_language_finds_the_reason_in_the_standard_details(tmp_path):
    images = np.zeros((3, 1, 28, 28), "f")
    images[2] = np.inf
    with Served(tmp_path) as server, pytest.raises(grpc.RpcError) as raised:
        model = pb.ModelRef(id=server.upload(DEMO_MODEL.read_bytes()))
        list(
            server.stub.Predict(
                pb.PredictRequest(batch=pb.Batch(model=model, images=encode(images)))
            )
        )
    (detail,) = rpc_status.from_call(raised.value).details
    info = error_details_pb2.ErrorInfo.FromString(detail.value)
    assert (info.domain, info.reason, info.metadata["row"]) == (
        "weaklink",
        "ERROR_REASON_NOT_FINITE",
        "2",
    )


def test_a_long_message_keeps_its_reason(client):
    with pytest.raises(errors.UnknownLayerError):
        client.upload(DEMO_MODEL).predict(np.zeros((1, 1, 28, 28), "f"), off=[("層" * 5000, 0)])


@pytest.mark.parametrize(
    "error", [errors.NeedsScoresError("Which?", "z"), errors.NotFiniteError("a score", 3, "a[0]")]
)
def test_an_error_keeps_its_fields_on_the_way_from_a_cluster(error):
    back = pickle.loads(pickle.dumps(error))
    assert (type(back), str(back), vars(back)) == (type(error), str(error), vars(error))


def test_the_service_names_no_flag():
    flags = {
        path.name: re.findall(r"--[a-z]\w+", path.read_text())
        for path in ROOT.glob("service/**/*.py")
    }
    assert len(flags) > 50
    assert {name: found for name, found in flags.items() if found} == {}
