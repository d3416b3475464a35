"""Patched runs equal the same network worked out by hand."""

import numpy as np
import pytest
from scipy import special

from support import two_layers
from weaklink import remote
from weaklink.errors import InputError
from weaklink.inputs import as_inputs

RNG = np.random.default_rng(0)
FIRST, SECOND, HEAD = (RNG.normal(0.2, 1, shape) for shape in [(6, 3), (5, 6), (4, 5)])
IMAGES, DONORS = RNG.random((2, 3, 3, 2, 2), np.float32)


@pytest.fixture
def model(client, tmp_path):
    return client.upload(two_layers(tmp_path / "m.onnx", FIRST, SECOND, HEAD)).using(["a", "b"])


def layer_a(images):
    return np.maximum(np.einsum("oc,nchw->nohw", FIRST, images), 0)


def layer_b(a):
    return np.maximum(a.mean(axis=(2, 3)) @ SECOND.T, 0)


def scores_of(patched, run):
    return np.array([image.decisions[run].scores for image in patched])


def test_patched_channels_take_the_donors_values(model):
    sets = [[], [("a", 1), ("a", 4)], [("a", index) for index in range(6)]]
    patchings = [remote.Patching(channels) for channels in sets]
    patched = list(remote.patch(model, as_inputs(IMAGES), as_inputs(DONORS), patchings, True))
    mixed = layer_a(IMAGES)
    mixed[:, [1, 4]] = layer_a(DONORS)[:, [1, 4]]
    for run, a in enumerate([layer_a(DONORS), layer_a(IMAGES), mixed, layer_a(DONORS)]):
        assert scores_of(patched, run) == pytest.approx(layer_b(a) @ HEAD.T, abs=1e-4)
    for image in patched:
        assert image.divergences[0] > 1e-6
        assert image.divergences[2] == pytest.approx(0, abs=1e-9)


def test_the_targets_of_a_channel_that_is_off_can_be_restored(model):
    patching = remote.Patching(patched=[("b", 0), ("b", 3), ("a", 1)], off=[("a", 2), ("a", 1)])
    patched = list(remote.patch(model, as_inputs(IMAGES), None, [patching], True))
    a = layer_a(IMAGES)
    clean = layer_b(a)
    a[:, 2] = 0
    b = layer_b(a)
    b[:, [0, 3]] = clean[:, [0, 3]]
    assert not np.allclose(b, clean)
    assert not np.allclose(b, layer_b(a))
    assert scores_of(patched, 1) == pytest.approx(b @ HEAD.T, abs=1e-4)


def test_estimates_are_the_change_times_the_gradient_or_else_its_share(model):
    own, donated = (layer_b(layer_a(images)) for images in (IMAGES, DONORS))
    pull = special.softmax(donated @ HEAD.T, axis=1) - special.softmax(own @ HEAD.T, axis=1)
    squares = (donated - own) ** 2
    expected = {
        True: 2 * (donated - own) * (pull @ HEAD),
        False: squares / squares.sum(axis=1, keepdims=True),
    }
    for with_gradients, values in expected.items():
        got = remote.estimate_patches(model, as_inputs(IMAGES), as_inputs(DONORS), with_gradients)
        assert np.array([image["b"] for image in got]) == pytest.approx(values, abs=1e-4)


def test_donors_of_another_shape_and_unknown_channels_are_refused(model):
    with pytest.raises(InputError, match="one donor for each image"):
        list(remote.patch(model, as_inputs(IMAGES), as_inputs(DONORS[:, :2]), []))
    with pytest.raises(InputError, match="has no channel 6"):
        list(remote.patch(model, as_inputs(IMAGES), None, [remote.Patching([("a", 6)])]))
