"""The rule for a detector's flips.

A *candidate* is a box with its best class. The clean *objects* are the candidates that class-wise
suppression of overlaps leaves, and the confident ones are the decisions.

- A decision holds while some candidate of its class overlaps it.
- Otherwise it flips to the class of the best candidate that overlaps it, or to nothing.
- A confident candidate that overlaps no clean object is a flip from nothing, once for each class.
  That leaves out one that the clean run has too: a duplicate that was only just suppressed.

A candidate needs a lower score than a decision, so that a score which wavers flips nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink_proto.boxes import overlaps
from weaklink_proto.tensors import Array
from weaklink_service.tasks.candidates import Candidates
from weaklink_service.tasks.task import NOTHING, Compared, Decisions, joined, new_flips

# IoUs: above the first, the weaker of two clean candidates goes; from the second on, boxes overlap.
SUPPRESSED_IOU = 0.45
MATCHING_IOU = 0.5
# Pairs of a candidate and an object that are compared at once.
MOST_PAIRS = 1 << 20
SUPPRESSED_BLOCK = 64


@dataclass(frozen=True)
class Thresholds:
    decision: float = 0.5
    candidate: float = 0.25


def suppress_overlaps(boxes: Array, classes: Array) -> Iterator[int]:
    """The places of the boxes that stay, of some that are sorted by score.

    It takes them a block at a time, since callers often want only the first few.
    """
    kept: list[int] = []
    for start in range(0, len(boxes), SUPPRESSED_BLOCK):
        block = np.arange(start, min(start + SUPPRESSED_BLOCK, len(boxes)))
        rivals = np.array([*kept, *block])
        is_apart = overlaps(boxes[block], boxes[rivals]) <= SUPPRESSED_IOU
        clashes = (classes[block, None] == classes[rivals]) & ~is_apart
        is_left = ~clashes[:, : len(kept)].any(axis=1)
        within = clashes[:, len(kept) :]
        for place in range(len(block)):
            if is_left[place]:
                kept.append(start + place)
                yield start + place
                is_left &= ~within[:, place]


def outlying(boxes: Array, objects: Array) -> Array:
    """Those of the boxes that overlap none of the objects."""
    return np.asarray(boxes[~(overlaps(boxes, objects) >= MATCHING_IOU).any(axis=1)])


def compare(
    candidates: Candidates, clean: Decisions, thresholds: Thresholds, tolerance: float
) -> Compared:
    """For rows of one image. Scores, and the sides of boxes, may be off by `tolerance`."""
    counts = np.sum(candidates.scores >= thresholds.candidate - tolerance, axis=1)
    candidates = candidates.first(max(int(counts.max()), 1))
    rows = max(MOST_PAIRS // (candidates.scores.shape[1] * max(len(clean.classes), 1)), 1)
    return joined(
        [
            _Overlaps(candidates[start : start + rows], clean, thresholds).compared(tolerance)
            for start in range(0, len(counts), rows)
        ]
    )


class _Overlaps:
    """Arrays are [rows, candidates, objects], or have some of those axes."""

    def __init__(self, candidates: Candidates, clean: Decisions, thresholds: Thresholds) -> None:
        self._candidates = candidates
        self._clean = clean
        self._thresholds = thresholds
        # A candidate that overlaps one of the known boxes is not new. The objects come first.
        self._known = np.concatenate([clean.boxes, clean.duplicates])
        self._known_ious = overlaps(candidates.boxes, self._known)
        self._ious = self._known_ious[..., : len(clean.boxes)]
        self._is_same_class = candidates.classes[..., None] == clean.classes
        self._is_decision = clean.scores >= thresholds.decision

    def compared(self, tolerance: float) -> Compared:
        scores = self._candidates.scores[..., None]
        least = self._thresholds.candidate
        overlapping = (self._ious >= MATCHING_IOU) & (scores >= least)
        # [rows, objects]: the best score of the object's own class, or 0.
        own_scores = np.where(overlapping & self._is_same_class, scores, 0).max(axis=1)
        flips = np.concatenate([self._lost(overlapping, own_scores == 0), self._phantoms()])
        shifts = np.log(np.maximum(own_scores, least) / self._clean.scores).sum(axis=1)
        is_doubtful = ~self._candidates.is_finite
        if tolerance:
            is_doubtful |= self._could_change(tolerance)
        return Compared(np.sort(flips, order=["row", "decision"]), shifts, is_doubtful)

    def _lost(self, overlapping: Array, is_lost: Array) -> Array:
        rows, objects = np.nonzero(is_lost & self._is_decision)
        rivals = overlapping[rows, :, objects]
        best = self._candidates.classes[rows, rivals.argmax(axis=1)]
        after = np.where(rivals.any(axis=1), best, NOTHING)
        flips = new_flips(rows, objects, self._clean.classes[objects], after)
        flips["box"] = self._clean.boxes[objects]
        return flips

    def _phantoms(self) -> Array:
        """They are numbered on from the clean decisions, by their class."""
        candidates = self._candidates
        is_new = ~(self._known_ious >= MATCHING_IOU).any(axis=2)
        rows, places = np.nonzero(is_new & (candidates.scores >= self._thresholds.decision))
        classes = candidates.classes[rows, places]
        _, best = np.unique(rows.astype(np.int64) << 32 | classes, return_index=True)
        numbers = self._is_decision.sum() + classes[best]
        flips = new_flips(rows[best], numbers, NOTHING, classes[best])
        flips["box"] = candidates.boxes[rows[best], places[best]]
        return flips

    def _could_change(self, tolerance: float) -> Array:
        """For each row, whether some score, class or overlap that matters is too close to call."""
        candidates = self._candidates
        thresholds = self._thresholds
        scores = candidates.scores
        sides = (self._known[:, 2:] - self._known[:, :2]).min(axis=1)
        iou_slack = np.minimum(4 * tolerance / np.maximum(sides, 1e-9), MATCHING_IOU)
        may_be_known = self._known_ious >= MATCHING_IOU - iou_slack
        must_be_known = self._known_ious >= MATCHING_IOU + iou_slack
        may_overlap = may_be_known[..., : len(self._clean.boxes)]
        must_overlap = must_be_known[..., : len(self._clean.boxes)]
        is_class_sure = candidates.leads > 2 * tolerance

        may_count = may_overlap & (scores >= thresholds.candidate - tolerance)[..., None]
        is_sure = is_class_sure & (scores >= thresholds.candidate + tolerance)
        must_count = must_overlap & is_sure[..., None]
        must_hold = (must_count & self._is_same_class).any(axis=1)
        best = may_count.argmax(axis=1)
        best_scores = np.take_along_axis(scores, best, axis=1)[:, None]
        best_classes = np.take_along_axis(candidates.classes, best, axis=1)[:, None]
        is_rival = (scores[..., None] >= best_scores - 2 * tolerance) & (
            candidates.classes[..., None] != best_classes
        )
        is_open = (may_count & (is_rival | ~must_count)).any(axis=1)

        may_be_new = (scores >= thresholds.decision - tolerance) & ~must_be_known.any(axis=2)
        must_be_new = (scores >= thresholds.decision + tolerance) & ~may_be_known.any(axis=2)
        return np.asarray(
            (is_open & ~must_hold & self._is_decision).any(axis=1)
            | (may_be_new & ~(must_be_new & is_class_sure)).any(axis=1)
            | (candidates.best_left_out >= thresholds.candidate - tolerance)
        )
