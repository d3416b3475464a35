"""mAP, IoU and F1 on subsets of the images, and the test of a difference between two models."""

import numpy as np
import pytest

from coco_tools import coco_map
from weaklink.decisions import Decisions
from weaklink.tasks import TASKS
from weaklink.tasks.estimates import differences, estimate

DETECTOR = TASKS["detect"].grader_type(4, 0.5, 0.25)


def labelled_boxes(rng):
    corners = rng.uniform(0, 0.6, (rng.integers(6), 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.15, 0.4, corners.shape)])
    is_crowd = rng.random(len(boxes)) < 0.15
    return Decisions(rng.integers(4, size=len(boxes)), 1.0 - is_crowd, boxes)


def guessed_boxes(rng, labels, noise=0.02):
    boxes = np.tile(labels.boxes, (3, 1)) + rng.normal(0, noise, (3 * len(labels.boxes), 4))
    classes = np.where(rng.random(len(boxes)) < 0.7, np.tile(labels.classes, 3), rng.integers(4))
    return Decisions(classes, -np.sort(-rng.random(len(boxes), "f")), boxes)


def keys(count, start=0):
    return np.array([f"{x:04}" for x in range(start, start + count)], object)


@pytest.mark.parametrize("seed", range(3))
def test_map_from_a_half_to_95_is_that_of_pycocotools_on_any_subset(seed):
    rng = np.random.default_rng(seed)
    labels = [labelled_boxes(rng) for _ in range(20)]
    found = [guessed_boxes(rng, own) for own in labels]
    measure = DETECTOR.measure(list(map(DETECTOR.grade, found, labels)))
    for is_kept in (np.ones(20, bool), rng.random(20) < 0.6):
        rows = np.flatnonzero(is_kept)
        theirs = coco_map(
            [zip(found[x].scores, found[x].classes, found[x].boxes, strict=True) for x in rows],
            [
                zip(labels[x].scores == 0, labels[x].classes, labels[x].boxes, strict=True)
                for x in rows
            ],
            strict=True,
        )
        assert np.nanmean(measure.per_class(is_kept)) == pytest.approx(theirs)
        assert theirs > 0.1


def maps(rng, masks, error):
    """Each image gets its own share of wrong pixels."""
    wrong = rng.random(masks.shape) < rng.exponential(error, (len(masks), 1, 1))
    return np.where(wrong, rng.integers(3, size=masks.shape), masks)


def iou_measure(found, masks):
    grader = TASKS["segment"].grader_type(3, 0, 0)
    each = ([Decisions([], [], pixels=x) for x in pair] for pair in zip(found, masks, strict=True))
    return grader.measure([grader.grade(*pair) for pair in each])


def random_masks(rng, count):
    """Class 2 is in a third of them."""
    return rng.integers(0, 2 + (rng.random((count, 1, 1)) < 0.3), (count, 6, 6))


def test_iou_counts_the_images_whose_mask_lacks_the_class():
    rng = np.random.default_rng(0)
    masks = random_masks(rng, 20)
    found = maps(rng, masks, 0.3)
    ious = [
        np.sum((found == x) & (masks == x)) / np.sum((found == x) | (masks == x)) for x in range(3)
    ]
    assert iou_measure(found, masks).per_class(np.ones(20, bool)) == pytest.approx(ious)


@pytest.mark.parametrize("is_paired", [True, False])
def test_two_equally_good_models_seldom_differ_and_a_worse_one_does(is_paired):
    rng = np.random.default_rng(1)

    def compared(error):
        masks = random_masks(rng, 40)
        others = masks if is_paired else random_masks(rng, 40)
        old = iou_measure(maps(rng, masks, 0.1), masks)
        new = iou_measure(maps(rng, others, error), others)
        return differences(old, new, (keys(40), keys(40, start=0 if is_paired else 40))).mean

    alike = [compared(0.1) for _ in range(60)]
    assert sum(x.p < 0.05 for x in alike) <= 6
    spread = np.std([x.loss for x in alike])
    assert np.mean([x.standard_error for x in alike]) == pytest.approx(spread, rel=0.25)
    assert compared(0.6).p < 0.001


def test_pairing_sees_a_loss_that_is_small_beside_the_images_own_spread():
    rng = np.random.default_rng(2)
    masks = random_masks(rng, 60)
    found = maps(rng, masks, 0.3)
    worse = found.copy()
    worse[:, 0, 0] = (masks[:, 0, 0] + 1) % 2
    old, new = iou_measure(found, masks), iou_measure(worse, masks)
    difference = differences(old, new, (keys(60), keys(60))).mean
    assert difference.p < 1e-6
    assert difference.loss < estimate(old, keys(60)).standard_error


def test_three_images_prove_nothing_however_alike_their_losses_are():
    masks = np.tile(np.arange(36).reshape(6, 6) % 2, (3, 1, 1))
    found = differences(
        iou_measure(masks, masks), iou_measure(0 * masks, masks), (keys(3), keys(3))
    )
    assert found.classes[1].loss == 1
    assert found.classes[1].p == 1 / 8
