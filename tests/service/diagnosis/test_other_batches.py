"""A diagnosis of two files that take different numbers of images at once."""

import numpy as np
import onnx
import pytest

from candidate_runs import paired
from support import demo_with
from weaklink import remote
from weaklink.inputs import as_inputs


@pytest.mark.parametrize("batches", [("N", 4), (1, 4), (4, "N")])
def test_the_changed_layer_is_found(client, ready, tmp_path, batches):
    reference, candidate = (
        demo_with(tmp_path / f"{rows}.onnx", takes=f"float[{rows}, 1, 28, 28] image")
        for rows in batches
    )
    model = onnx.load(candidate)
    layer = [node for node in model.graph.node if node.op_type == "Conv"][1]
    (weights,) = (x for x in model.graph.initializer if x.name == layer.input[1])
    reversed_filters = onnx.numpy_helper.to_array(weights)[::-1]
    weights.CopyFrom(onnx.numpy_helper.from_array(reversed_filters, weights.name))
    onnx.save(model, candidate)
    pair = paired(client.upload(reference), candidate)
    findings = remote.diagnose(pair, as_inputs(ready[0][:2]), np.inf, lambda _: None)
    assert [suspect.tensor for suspect in findings.suspects] == layer.output
