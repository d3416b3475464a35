"""The search for slices, on made-up results whose weak parts are known."""

import numpy as np
import pytest
from scipy import stats

from weaklink.audit.slices.by_column import column_candidates
from weaklink.audit.slices.by_look import look_candidates
from weaklink.audit.slices.candidates import Candidate
from weaklink.audit.slices.search import weak_slices
from weaklink.audit.slices.trials import Trials, numbered
from weaklink.conditions.looks import LOOKS

ROWS = np.arange(1000)
CLASSES = ROWS % 10


def trials_of(is_right, classes, images=None):
    images = np.arange(len(classes)) if images is None else images
    return Trials(images, numbered(classes), np.ones(len(classes)), is_right.astype(float))


def found(is_right, classes=CLASSES, images=None, looks=None, **columns):
    trials = trials_of(is_right, classes, images)
    cells = {name: np.asarray(values).astype(str).tolist() for name, values in columns.items()}
    candidates, _ = column_candidates(cells, trials.class_sets)
    return weak_slices(trials, [*candidates, *look_candidates(looks or {})], seed=0)


def names(slices):
    return [(weak.candidate.by, weak.candidate.value or weak.candidate.end) for weak in slices]


def random_looks(rng):
    return {name: rng.normal(size=len(ROWS)) for name in LOOKS}


@pytest.mark.parametrize("draws", [4, pytest.param(30, marks=pytest.mark.slow)])
def test_a_tenth_that_is_20_points_worse_is_found(draws):
    hits = 0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        site = rng.permutation(ROWS) % 10
        is_right = rng.random(1000) < 0.9 - 0.2 * (site == 3)
        slices = found(is_right, looks=random_looks(rng), site=site, age=rng.integers(18, 90, 1000))
        hits += ("site", "3") in names(slices)
    assert hits >= 0.9 * draws


@pytest.mark.slow
def test_shuffled_data_seldom_gives_a_slice():
    alarms = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        site = rng.permutation(ROWS) % 10
        alarms += bool(found(rng.random(1000) < 0.8, looks=random_looks(rng), site=site))
    assert alarms < 0.05 * 150


def test_one_small_slice_gets_about_fishers_exact_p():
    is_right = np.arange(60) >= 10
    members = np.array([0, 1, 2, 3, 20, 21, 22, 23])
    candidate = Candidate("column", "site", "", members, 1.0)
    (weak,) = weak_slices(trials_of(is_right, np.zeros(60)), [candidate], seed=0)
    assert weak.p == pytest.approx(stats.hypergeom.sf(3, 60, 10, 8), abs=0.008)


def test_more_of_a_hard_class_is_no_news_but_a_worse_site_among_easy_ones_is():
    rng = np.random.default_rng(0)
    is_hard = CLASSES < 3
    is_grey = rng.random(1000) < np.where(is_hard, 0.6, 0.05)
    at_site = rng.random(1000) < np.where(is_hard, 0, 0.2)
    is_right = rng.random(1000) < np.where(is_hard, 0.2, 0.97) - 0.2 * at_site
    assert is_right[at_site].mean() > is_right[~at_site].mean() - 0.05
    assert names(found(is_right, grey=is_grey, site=at_site)) == [("site", "True")]
    # With the classes hidden, the grey images do look worse.
    assert names(found(is_right, np.zeros(1000), grey=is_grey)) == [("grey", "True")]


@pytest.mark.parametrize("classes", [1000, 300])
def test_a_site_is_found_where_each_class_has_few_images(classes):
    rng = np.random.default_rng(0)
    site = rng.permutation(ROWS) % 10
    is_right = rng.random(1000) < 0.85 - 0.3 * (site == 3)
    assert names(found(is_right, ROWS % classes, site=site)) == [("site", "3")]


def test_slices_that_say_the_same_are_reported_once_and_others_each_the_worst_first():
    rng = np.random.default_rng(0)
    brightness = rng.permutation(ROWS) / 4
    looks = {"brightness": brightness, "contrast": brightness + rng.normal(0, 12, 1000)}
    camera = rng.choice(list("abcde"), 1000)
    is_right = rng.random(1000) < 0.95 - 0.6 * (brightness < 25) - 0.2 * (camera == "c")
    dark, _ = slices = found(is_right, looks=looks, camera=camera)
    assert names(slices) == [("brightness", "low"), ("camera", "c")]
    assert dark.candidate.words == "dark images (the 10% whose mean level is at most 25 of 255)"
    assert [other.by for other in dark.overlapping] == ["contrast"]


def test_a_sure_but_slight_gap_is_left_out():
    rows = np.arange(6000)
    site = rows % 2
    assert found(rows // 2 >= 50 * site, np.zeros(6000), site=site) == []
    assert names(found(rows // 2 >= 150 * site, np.zeros(6000), site=site)) == [("site", "1")]


def crowded_scenes(seed):
    """A tenth of the images hold 30 objects each, and an image's objects are all found or all missed."""
    rng = np.random.default_rng(seed)
    is_crowded = np.arange(100) < 10
    images = np.repeat(np.arange(100), np.where(is_crowded, 30, 2))
    return is_crowded, images, (rng.random(100) < 0.7)[images]


def test_the_objects_of_one_image_do_not_count_as_independent():
    alarms = np.zeros(3)
    for seed in range(20):
        is_crowded, images, is_found = crowded_scenes(seed)
        classes = np.zeros(len(images))
        small = [Candidate("size", "size", "", np.flatnonzero(is_crowded[images]), 1.0)]
        alarms += [
            len(found(is_found, classes, images, site=is_crowded)),
            len(weak_slices(trials_of(is_found, classes, images), small, seed=0)),
            len(weak_slices(trials_of(is_found, classes), small, seed=0)),
        ]
    by_site, by_size, if_independent = alarms
    assert max(by_site, by_size) <= 1
    assert if_independent >= 4


def test_a_model_that_is_always_right_or_always_wrong_has_no_slice():
    for is_right in (ROWS >= 0, ROWS < 0):
        assert found(is_right, site=ROWS // 100) == []
