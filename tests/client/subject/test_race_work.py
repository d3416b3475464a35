"""A race does no more work than its answer needs, and still catches what is wrong."""

from collections import Counter

import numpy as np
import pytest

from support import DEMO_MODEL, demo_with
from weaklink import remote
from weaklink.data.images.pixels import InputFormat
from weaklink.data.images.preprocessing import normalise, normalise_all, preset
from weaklink.data.schema import Preprocessing
from weaklink.model import Model
from weaklink.subject.calibration import race, trial_sweep
from weaklink.subject.calibration.candidates import Candidate, Choice, Trust
from weaklink.uncertainty.steps import UncertaintyCommand

pytestmark = pytest.mark.usefixtures("quick_analyses")
QUICK = {"layers": ["relu4"], "sample": 4, "images": False}


@pytest.fixture
def predicted(monkeypatch):
    """Counts how often each model-ready image is predicted with no channel off."""
    counts = Counter()

    def counting(model, inputs, off=(), *rest, predict=remote.predict):
        if inputs.count and not off:
            counts.update(image.tobytes() for image in inputs.read(range(inputs.count)))
        return predict(model, inputs, off, *rest)

    monkeypatch.setattr(remote, "predict", counting)
    return counts


def score(label, trust, losses):
    choice = Choice(label, {}, trust)
    rest = Choice("", {}, Trust.GIVEN)
    return race.Score(Candidate(choice, rest, rest), np.ones(len(losses), bool), losses, 1, 0.1)


def test_an_image_that_the_race_ran_is_not_predicted_again(client, fashion, predicted, monkeypatch):
    data = fashion[0][:80], fashion[1][:80]
    sharing = client.audit(DEMO_MODEL, data, holdout=0.5, **QUICK)
    own = [(image / np.float32(255)).tobytes() for image in data[0]]
    assert {predicted[image] for image in own} == {1}

    monkeypatch.setattr(race, "MOST_KEPT_BYTES", 0)
    assert client.audit(DEMO_MODEL, data, holdout=0.5, **QUICK).predictions == sharing.predictions
    assert max(predicted[image] for image in own) > 2


@pytest.mark.parametrize("declared", ["NominalRange_0_255", "Normalized_0_1"])
def test_a_slow_model_drops_hopeless_rivals_early_and_is_read_the_same(
    client, fashion, tmp_path, predicted, monkeypatch, declared
):
    path = demo_with(tmp_path / "m.onnx", metadata={"Image.NominalPixelRange": declared})
    data = fashion[0][:100], fashion[1][:100]
    plain = client.uncertainty(path, data, passes=2).reading
    without_heats = predicted.total()
    monkeypatch.setattr(race, "HEAT_BUDGET", 0)
    assert client.uncertainty(path, data, passes=2).reading == plain
    assert plain.scaling.value.startswith("unit")
    assert predicted.total() - without_heats < without_heats


@pytest.mark.parametrize(
    ("own", "other", "is_hopeless"),
    [
        ([1, 2], [11, 11], True),
        ([1, 2], [5, 6], False),
        # One crowded image decides nothing, and nor does a small share of a large loss.
        ([1, 2], [2, 90], False),
        ([100, 100], [120, 120], False),
    ],
)
def test_a_few_images_drop_only_a_rival_that_is_far_behind_on_them_all(own, other, is_hopeless):
    leader = score("leader", Trust.DECLARED, np.array(own, float))
    rival = score("rival", Trust.USUAL, np.array(other, float))
    assert race.is_hopeless(leader, rival) == is_hopeless


@pytest.mark.parametrize(("true_lead", "least", "most"), [(0.25, 0.97, 1), (0, 0, 0.25)])
def test_a_rival_stays_in_if_it_is_better_and_seldom_if_it_is_only_as_good(true_lead, least, most):
    """The lead is in standard deviations of one image's loss. 0.25 is enough to win on 512 images."""
    rng = np.random.default_rng(0)
    stayed = []
    for gains in 0.1 * rng.normal(true_lead, 1, (200, 256)):
        pairs = (
            (score("a", Trust.DECLARED, np.ones(n)), score("b", Trust.UNUSUAL, 1 - gains[:n]))
            for n in (64, 128, 256)
        )
        stayed.append(all(race.may_yet_win(*pair, most_images=512) for pair in pairs))
    assert least <= np.mean(stayed) <= most


@pytest.mark.parametrize(("scale", "are_alike"), [(1 / 254, True), (1 / 25, False)])
def test_a_trial_sweep_stops_early_only_if_the_findings_are_plainly_alike(
    client, fashion, monkeypatch, scale, are_alike
):
    model, reader = read_by(client, (fashion[0][:200], None))
    swept = []

    def counting(model, inputs, sweep=Model.sweep):
        swept.append(inputs.count)
        return sweep(model, inputs)

    monkeypatch.setattr(Model, "sweep", counting)
    trial = trial_sweep.TrialSweep(model, reader, np.arange(200))
    unit = Preprocessing(**preset("unit"))
    assert trial.are_alike(unit, unit.model_copy(update={"scale": scale})) == are_alike
    assert sum(swept) == 2 * (trial_sweep.EARLY_IMAGES if are_alike else trial.images)
    in_parts = trial.run(unit)
    assert in_parts == trial_sweep.TrialSweep(model, reader, np.arange(200)).run(unit)


def read_by(client, data):
    class Reading(UncertaintyCommand):
        def run(self, subject, data, options):
            return subject.model, data.reader

    return client.run(Reading, DEMO_MODEL, data, preprocess="unit", layers=["relu2", "relu4"])


@pytest.mark.parametrize("name", ["imagenet", "caffe", "zscore"])
@pytest.mark.parametrize(
    "input_format",
    [InputFormat((3, 4, 5), 0, "float32"), InputFormat((4, 5, 3), 2, "float16"), InputFormat((3, 4, 5), 0, "float32", flat=True)],
)  # fmt: skip
def test_images_that_are_scaled_together_get_the_same_bits(name, input_format):
    images = list(np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8))
    way = Preprocessing(**preset(name))
    expected = np.stack([normalise(image, way, input_format) for image in images])
    together = normalise_all(images, way, input_format)
    assert together.dtype == expected.dtype
    assert np.array_equal(together, expected)
