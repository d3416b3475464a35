"""A detector's margins, which follow the rule in `objects`.

- A decision is lost when its score falls to the threshold for candidates, or to another class's.
- A candidate that overlaps no clean object appears when its score rises to the decision threshold.

A box that moves too far also flips. No margin says so, but the errors that a screen learns for each
channel include such moves, since they change the shift.
"""

from collections.abc import Sequence

import numpy as np

from weaklink_proto.boxes import overlaps
from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.heads import BoxHead, DenseHead
from weaklink_service.tasks.candidates import Candidates
from weaklink_service.tasks.margins import Margin, at_most, logit, logit_slope, nearest_in_turn
from weaklink_service.tasks.objects import MATCHING_IOU, Thresholds, suppress_overlaps
from weaklink_service.tasks.task import Decisions

MOST_MARGINS = 6
# So many of the best candidates are searched for those that could appear.
SEARCHED = 300
MOST_NEAR_OBJECTS = 2


class ObjectMargins:
    """The margins of one image."""

    def __init__(
        self, head: BoxHead, ends: Sequence[Array], candidates: Candidates, thresholds: Thresholds
    ) -> None:
        self._head = head
        self._ends = ends
        self._thresholds = thresholds
        self._scores = candidates.scores[0]
        self._classes = candidates.classes[0]
        self._boxes = candidates.boxes[0]
        self._leads = candidates.leads[0]
        self._anchors = None if candidates.anchors is None else candidates.anchors[0]

    def of(self, clean: Decisions) -> list[Margin]:
        count = int(np.sum(self._scores >= self._thresholds.candidate))
        objects = list(suppress_overlaps(self._boxes[:count], self._classes[:count]))
        decisions = [x for x in objects if self._scores[x] >= self._thresholds.decision]
        # These cannot flip, but they are a part of the shift.
        weak = [self._holding(x, np.inf) for x in objects[len(decisions) :]]
        margins = nearest_in_turn(
            [self._holding(x, self._room_to_fall(x)) for x in decisions],
            [self._staying_away(x) for x in self._near_objects(clean)],
        )
        return at_most([*margins, *weak], min(MOST_MARGINS, len(margins) + 1))

    def _room_to_fall(self, place: int) -> float:
        score = self._scores[place]
        rival = score - self._leads[place]
        return float(logit(score) - logit(max(self._thresholds.candidate, rival)))

    def _holding(self, place: int, value: float) -> Margin:
        return Margin(value, 1 - float(self._scores[place]), *self._gradient(place, 1))

    def _staying_away(self, place: int) -> Margin:
        value = logit(self._thresholds.decision) - logit(self._scores[place])
        return Margin(float(value), 0, *self._gradient(place, -1))

    def _near_objects(self, clean: Decisions) -> list[int]:
        """Find the best candidates that would be new. A box that only just overlaps may become so."""
        known = np.concatenate([clean.boxes, clean.duplicates])
        is_known = (overlaps(self._boxes[:SEARCHED], known) >= MATCHING_IOU).any(axis=1)
        places = np.flatnonzero(~is_known)
        apart = suppress_overlaps(self._boxes[places], np.zeros(len(places)))
        return [int(places[x]) for x, _ in zip(apart, range(MOST_NEAR_OBJECTS), strict=False)]

    def _gradient(self, place: int, sign: int) -> tuple[Array, Array]:
        """Give the places and slopes of a candidate's log-odds. A listed head has none."""
        head = self._head
        if self._anchors is None or not isinstance(head, DenseHead):
            return np.empty(0, int), np.empty(0)
        end = self._ends[head.ends.index(head.scores.tensor)][0]
        factors = [(head.scores, self._classes[place])]
        if head.objectness and head.objectness.tensor == head.scores.tensor:
            factors.append((head.objectness, 0))
        anchor = self._anchors[place]
        places = np.array([x.place(anchor, at, end.size, head.anchors) for x, at in factors])
        score = self._scores[place]
        # The score is the product of its factors.
        by_factor = score / np.maximum(end.ravel()[places].astype(np.float64), 1e-30)
        return places, sign * logit_slope(score) * by_factor
