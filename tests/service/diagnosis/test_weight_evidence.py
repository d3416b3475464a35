"""Weights that were rounded are told from weights at a wrong scale, which keep their order too."""

import numpy as np
import pytest

from weaklink_service.diagnosis.evidence import _is_rounding_of

WEIGHTS = np.random.default_rng(0).normal(size=(8, 16, 3, 3)).astype(np.float32)


def rounded(step):
    return np.round(WEIGHTS / step) * np.float32(step)


@pytest.mark.parametrize("step", [0.02, 0.5, 3])
def test_steps_of_any_size_are_a_rounding(step):
    assert _is_rounding_of(rounded(step), WEIGHTS)


def test_weights_that_were_set_to_zero_are_no_rounding():
    assert not _is_rounding_of(np.zeros_like(WEIGHTS), WEIGHTS)


@pytest.mark.parametrize("scale", [0.5, 1.5, 3000])
def test_a_wrong_scale_is_no_rounding(scale):
    assert not _is_rounding_of(scale * rounded(0.02), WEIGHTS)
