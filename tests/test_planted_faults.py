"""`compare` names a fault that was planted in a real network, and blames no sound twin.

These are a few of the cases of benchmarks/planted_faults.py.
"""

import pytest

import faults
from faults import Fault

pytestmark = pytest.mark.slow

FAULTS = [
    Fault("resnet", faults.wide_range, "qoperator", is_renamed=True),
    Fault("mobilenet", faults.clipping, "qdq", is_renamed=False),
    Fault("resnet", faults.rounded_weights, "dynamic", is_renamed=False),
    Fault("vgg", faults.other_operator, "re-exported", is_renamed=True),
    Fault("mobilenet", faults.other_constant, "simplified", is_renamed=True),
    Fault("resnet", faults.overflow, "float16", is_renamed=True),
]


@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_the_first_cause_is_the_planted_fault(client, real_data, tmp_path, fault):
    network = faults.real_network(real_data, fault.network)
    pair = fault.planted(network)
    comparison = faults.compared(client, network, pair, tmp_path)
    assert comparison.verdict == "worse"
    assert comparison.causes[0].tensor in pair.places, pair.story


@pytest.mark.parametrize("form", ["qdq", "float16", "simplified", "re-exported"])
def test_a_sound_twin_has_no_cause(client, real_data, tmp_path, form):
    network = faults.real_network(real_data, "mobilenet")
    pair = faults.twin(network, form)
    assert pair, "The conversion itself costs accuracy."
    comparison = faults.compared(client, network, pair, tmp_path)
    assert comparison.verdict != "worse"
    assert comparison.causes == []
