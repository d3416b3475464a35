"""Grade a detector. Objects and labels match at an IoU of 0.5, the highest score first, as in COCO.

Among labels, a score of 0 marks a crowd: an area in which an object is neither found nor false.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.tasks.grader import (
    DETECTION,
    MAP_IOUS,
    Graded,
    Grader,
    is_found,
    is_target,
    joined,
    new_cases,
    recalibrated,
    targets_of,
)
from weaklink.tasks.measures import AveragePrecision, Measure
from weaklink_proto.boxes import areas, overlaps, shared_areas

MATCHING_IOU = 0.5
# As COCO has it: the objects of one class that count in an image.
MOST_OF_A_CLASS = 100
LEAST_PROBABILITY = 0.02


class ObjectGrader(Grader):
    metric_name = "mAP at 0.5"
    measure_name = "mAP from 0.5 to 0.95"

    def as_labels(self, found: Decisions) -> Decisions:
        """An object that is not confident becomes a crowd."""
        objects = _from_score(found, self._candidate_threshold)
        return replace(objects, scores=(objects.scores >= np.float32(self._threshold)) * 1.0)

    def grade(self, found: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        return Graded(self.cases(found, labels, are_stand_ins), _detections(found, labels))

    def cases(self, found: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Array:
        least = self._candidate_threshold if are_stand_ins else self._threshold
        objects = _from_score(found, least)
        is_crowd = labels.scores == 0
        ious = overlaps(objects.boxes, labels.boxes) * ~is_crowd
        targets = _matched(ious * (objects.classes[:, None] == labels.classes))
        # Only what is left is taken for another class.
        ious[targets >= 0] = 0
        ious[:, targets[targets >= 0]] = 0
        targets = np.maximum(targets, _matched(ious))

        decided = new_cases(len(targets))
        is_confident = objects.scores >= np.float32(self._threshold)
        decided["decision"] = np.where(is_confident, np.arange(len(targets)), NOTHING)
        decided["target"] = targets
        unmatched = np.where(
            _in_crowds(objects.classes, objects.boxes, labels), objects.classes, NOTHING
        )
        decided["label"] = np.where(
            targets >= 0, np.append(labels.classes, NOTHING)[targets], unmatched
        )
        decided["prediction"] = objects.classes
        decided["confidence"] = objects.scores
        decided["margin"] = objects.scores - self._threshold
        is_right = decided["label"] == objects.classes
        decided["label_probability"] = np.where(is_right, objects.scores, 1 - objects.scores)
        decided["box"] = objects.boxes
        decided["label_box"][targets >= 0] = labels.boxes[targets[targets >= 0]]

        numbers = np.setdiff1d(np.flatnonzero(~is_crowd), targets)
        missed = new_cases(len(numbers))
        missed["target"] = numbers
        missed["label"] = labels.classes[numbers]
        missed["box"] = missed["label_box"] = labels.boxes[numbers]
        return np.concatenate([decided[is_confident | (targets >= 0)], missed])

    def about(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        """A new object concerns a target that it overlaps and that was not found, of its class if it can."""
        decided = cases[cases["decision"] >= 0]
        is_new = flips["before"] == NOTHING
        own = decided[flips["decision"][~is_new]]
        flip_labels = np.full(len(flips), NOTHING)
        targets = np.full(len(flips), NOTHING)
        flip_labels[~is_new] = own["label"]
        targets[~is_new] = own["target"]

        new = flips[is_new]
        flip_labels[is_new] = np.where(
            _in_crowds(new["after"], new["box"], labels), new["after"], NOTHING
        )
        unfound = cases["target"][is_target(cases) & ~is_found(cases)]
        if len(new) and len(unfound):
            ious = overlaps(new["box"], labels.boxes[unfound])
            fits = (ious >= MATCHING_IOU) * (
                ious + (new["after"][:, None] == labels.classes[unfound])
            )
            places = np.flatnonzero(is_new)[fits.any(axis=1)]
            targets[places] = unfound[fits.argmax(axis=1)][fits.any(axis=1)]
            flip_labels[places] = labels.classes[targets[places]]
        return flip_labels, targets

    def measure(self, graded: Sequence[Graded], ious: int = len(MAP_IOUS)) -> Measure:
        detections = joined([image.detections for image in graded])
        return AveragePrecision(len(graded), self.classes, targets_of(graded), detections, ious)

    def metric(self, graded: Sequence[Graded]) -> float | None:
        return self.measure(graded, ious=1).value

    def losses(self, found: Decisions, labels: Decisions) -> Array:
        """Of the boxes alone, so that the order of the classes makes no difference."""
        is_near = overlaps(found.boxes, labels.boxes) >= MATCHING_IOU
        best = np.max(is_near * found.scores[:, None], axis=0, initial=0)[labels.scores > 0]
        stray = found.scores[~is_near.any(axis=1) & (found.scores >= self._candidate_threshold)]
        probabilities = np.hstack([recalibrated(best), 1 - recalibrated(stray)])
        return np.asarray(-np.log(np.maximum(probabilities, LEAST_PROBABILITY)).sum(axis=1))

    def paired_classes(self, found: Decisions, labels: Decisions) -> Array:
        """[pairs, 2]: the label and the class of each confident object, matched by boxes alone."""
        objects = _from_score(found, self._threshold)
        targets = _matched(overlaps(objects.boxes, labels.boxes) * (labels.scores > 0))
        return np.stack(
            [labels.classes[targets[targets >= 0]], objects.classes[targets >= 0]], axis=1
        )


def overlapping(boxes: Array, box: Array) -> Array:
    """Which of the boxes count as being at the place of this one."""
    return np.asarray(overlaps(boxes, box[None])[:, 0] >= MATCHING_IOU)


def paired_overlaps(boxes: Array, others: Array) -> Array:
    """The IoU of each box with the one in the same row: [n, 4] and [n, 4] -> [n]."""
    starts = np.maximum(boxes[:, :2], others[:, :2])
    ends = np.minimum(boxes[:, 2:], others[:, 2:])
    shared = areas(np.hstack([starts, ends]))
    return np.asarray(shared / np.maximum(areas(boxes) + areas(others) - shared, 1e-30))


def _from_score(found: Decisions, least: float) -> Decisions:
    # In single precision, as the service compares them.
    count = np.count_nonzero(found.scores >= np.float32(least))
    return Decisions(found.classes[:count], found.scores[:count], found.boxes[:count])


def _matched(ious: Array) -> Array:
    """From [objects, labels]: for each object in turn, the best label that is still free, or -1."""
    return _matched_at(ious, np.array([MATCHING_IOU]))[:, 0]


def _matched_at(ious: Array, least_ious: Array) -> Array:
    """As `_matched`, at each of several IoUs, the lowest first: [objects, IoUs]."""
    targets = np.full((len(ious), len(least_ious)), NOTHING)
    is_free = np.ones((len(least_ious), ious.shape[1]), bool)
    for place in np.flatnonzero((ious >= least_ious[0]).any(axis=1)):
        free = ious[place] * is_free
        levels = np.flatnonzero(free.max(axis=1) >= least_ious)
        targets[place, levels] = free.argmax(axis=1)[levels]
        is_free[levels, targets[place, levels]] = False
    return targets


def _crowd_shares(classes: Array, boxes: Array, labels: Decisions) -> Array:
    """The largest share of each box that lies in a crowd of its class."""
    is_own_crowd = (labels.scores == 0) & (classes[:, None] == labels.classes)
    inside = np.max(shared_areas(boxes, labels.boxes) * is_own_crowd, axis=1, initial=0)
    return np.asarray(inside / np.maximum(areas(boxes), 1e-30))


def _in_crowds(classes: Array, boxes: Array, labels: Decisions) -> Array:
    return _crowd_shares(classes, boxes, labels) >= MATCHING_IOU


def _detections(found: Decisions, labels: Decisions) -> Array:
    can_match = (found.classes[:, None] == labels.classes) & (labels.scores > 0)
    is_hit = _matched_at(overlaps(found.boxes, labels.boxes) * can_match, MAP_IOUS) >= 0
    is_in_crowd = _crowd_shares(found.classes, found.boxes, labels)[:, None] >= MAP_IOUS
    detections = np.empty(len(found.classes), DETECTION)
    detections["class"] = found.classes
    detections["score"] = found.scores
    detections["is_hit"] = is_hit
    detections["is_ignored"] = is_in_crowd & ~is_hit
    ranks = np.tril(found.classes[:, None] == found.classes).sum(axis=1)
    return np.asarray(detections[ranks <= MOST_OF_A_CLASS])
