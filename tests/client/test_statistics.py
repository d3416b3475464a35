"""The shared statistics, against their definitions."""

import numpy as np
import pytest
from scipy import stats

from weaklink.statistics import auroc, p_lower, wilson


def test_wilson_is_scipys_interval():
    assert wilson(0.3, 50) == pytest.approx(
        tuple(stats.binomtest(15, 50).proportion_ci(method="wilson"))
    )


def test_auroc_is_the_share_of_pairs_in_order_with_ties_as_half():
    rng = np.random.default_rng(0)
    scores = rng.integers(5, size=60).astype(float)
    is_positive = rng.random(60) < 0.3
    signs = np.sign(scores[is_positive][:, None] - scores[~is_positive])
    assert auroc(is_positive, scores) == pytest.approx((signs.mean() + 1) / 2)


def test_fishers_test_is_one_sided():
    # Fisher's own tea tasting: of the 70 ways to pick four cups of eight, 17 do this well or better.
    assert p_lower((1, 4), (3, 4)) == pytest.approx(17 / 70)
    assert p_lower((3, 4), (1, 4)) == pytest.approx(69 / 70)
    assert p_lower((0, 4), (0, 4)) == 1
