"""A failure's reason crosses the wire, and each kind of caller gets advice in its own terms."""

import pickle
import re

import numpy as np
import pytest

from support import ROOT, demo_with, run, write_model
from weaklink import errors

ONLY_37_BY_37 = """g (float[N, 1, H, W] x) => (float[N, 2] scores) {
    c = Conv(x, w)\n a = Relu(c)\n f = Flatten(a)\n scores = MatMul(f, head) }"""


def test_a_refusal_has_a_type_in_python_and_a_flag_in_the_terminal(client, ready, tmp_path):
    path = demo_with(tmp_path / "m.onnx", after="p = Sigmoid(scores)", gives="float[N, 10] p")
    with pytest.raises(errors.NeedsTaskError, match="task=") as raised:
        client.audit(path, ready, task="classify", threshold=0.3)
    assert raised.value.suggestion == "multi-label"
    assert "--" not in str(raised.value)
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


@pytest.mark.parametrize(
    "error", [errors.NeedsScoresError("Which?", "z"), errors.NotFiniteError("a score", 3, "a[0]")]
)
def test_an_error_keeps_its_fields_on_the_way_from_a_cluster(error):
    back = pickle.loads(pickle.dumps(error))
    assert type(back) is type(error)
    assert str(back) == str(error)
    assert vars(back) == vars(error)


def test_the_service_names_no_flag():
    flags = {
        path.name: re.findall(r"--[a-z]\w+", path.read_text())
        for path in ROOT.glob("service/**/*.py")
    }
    assert len(flags) > 50
    assert {name: found for name, found in flags.items() if found} == {}
