"""In the race of preprocessings, mere confidence decides nothing."""

import numpy as np

from weaklink.decisions import Decisions
from weaklink.tasks.detect.grader import ObjectGrader

BOXES = np.array([[x, 0, x + 0.04, 1] for x in np.arange(20) / 20])


def detections(places, scores):
    return Decisions(np.zeros(len(places), int), np.array(scores), BOXES[places].reshape(-1, 4))


def test_an_overconfident_detector_beats_one_that_finds_less():
    labels = detections([0, 1, 2, 3], [1.0] * 4)
    sure = detections([0, 1, 2, *range(10, 16)], [0.999] * 3 + [0.9] * 6)
    timid = detections([0], [0.9])
    grader = ObjectGrader(1, 0.5, 0.25)
    losses = [grader.losses(found, labels).min() for found in (sure, timid, detections([], []))]
    assert losses[0] < losses[1] < losses[2]
