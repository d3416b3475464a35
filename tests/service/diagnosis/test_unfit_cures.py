"""A cure comes from the caller, so one that makes no sense must get an error that says so."""

import contextlib

import numpy as np
import pytest

from candidate_runs import paired
from support import DEMO_MODEL, quantized
from weaklink import errors, remote
from weaklink.inputs import as_inputs
from weaklink.remote.batches import call_without_images
from weaklink_proto.v1 import weaklink_pb2 as pb

KINDS = ["range", "level", "unsigned", "channel_ranges", "remove", "reference"]


@pytest.fixture(scope="module")
def pair(client, ready, tmp_path_factory):
    path = quantized(tmp_path_factory.mktemp("cures") / "int8.onnx", ready[0][:4])
    return paired(client.upload(DEMO_MODEL), path)


@pytest.fixture(scope="module")
def offered(pair, ready):
    """The cures that a diagnosis offers, all of which fit."""
    findings = remote.diagnose(pair, as_inputs(ready[0][:4]), np.inf, lambda _: None)
    return [cure.message for suspect in findings.suspects for cure in suspect.cures]


def measure(pair, *cures):
    request = pb.MeasureCuresRequest(sets=[pb.CureSet(cures=cures)])
    return call_without_images(pair, request, pb.MeasureCuresResponse)


def export(pair, *cures):
    return call_without_images(pair, pb.ExportCuresRequest(cures=cures), pb.ExportCuresResponse)


def first_of(offered, kind):
    return next(cure for cure in offered if cure.kind == kind)


@pytest.mark.parametrize("call", [measure, export])
@pytest.mark.parametrize(
    ("kind", "values"),
    [("polish", []), ("range", []), ("range", [2, 1]), ("range", [0, np.inf]), ("range", [0, 1e300]), ("range", [0, 1e-300]), ("range", [np.nan, 1]), ("level", [1])],
)  # fmt: skip
def test_a_wrong_kind_or_wrong_values_are_refused(pair, offered, call, kind, values):
    places = first_of(offered, "remove").places
    with pytest.raises(errors.InputError, match=r"cure|range|layer"):
        call(pair, pb.Cure(kind=kind, places=places, values=values))


def test_no_mixture_of_real_names_makes_the_service_fail(pair, offered):
    rng = np.random.default_rng(0)
    places = [place for cure in offered for place in cure.places]
    outputs = sorted({place.output for place in places} | {"image", "nowhere"})
    tensors = sorted({place.tensor for place in places} | {"image", "nowhere"})
    fitting = 0
    for _ in range(150):
        place = pb.CurePlace()
        place.CopyFrom(places[rng.integers(len(places))])
        match rng.integers(4):
            case 0:
                place.output = rng.choice(outputs)
            case 1:
                place.tensor = rng.choice(tensors)
            case 2:
                place.reference_inputs[rng.choice([*place.reference_inputs])] = rng.choice(outputs)
        values = rng.normal(size=rng.choice([0, 2, 2, 10, 16, 32]))
        with contextlib.suppress(errors.InputError):
            export(pair, pb.Cure(kind=rng.choice(KINDS), places=[place], values=values))
            fitting += 1
    assert 0 < fitting < 150
