"""A detector's margins, which follow the rule in `objects`.

- A decision is lost when its score falls to the threshold for candidates.
- It changes class when the score of its box's second class passes its own.
- A candidate that overlaps no clean object appears when its score rises to the decision threshold.

A box that moves too far also flips. No margin says so, but the errors that a screen learns for each
channel include such moves, since they change the shift.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weaklink_proto.boxes import overlaps
from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.heads import BoxHead, DenseHead
from weaklink_service.tasks.candidates import Candidates
from weaklink_service.tasks.margins import Margin, at_most, logit, logit_slope, nearest_in_turn
from weaklink_service.tasks.objects import MATCHING_IOU, Thresholds, suppress_overlaps
from weaklink_service.tasks.task import Decisions

MOST_MARGINS = 8
# So many of the best candidates are searched for those that could appear.
SEARCHED = 300
MOST_NEAR_OBJECTS = 2
# A second class gets a margin from this score on.
LEAST_RIVAL_SCORE = 0.02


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
        contested = [x for x in decisions if self._rival_score(x) >= LEAST_RIVAL_SCORE]
        margins = nearest_in_turn(
            [self._holding(x) for x in decisions],
            [self._staying_away(x) for x in self._near_objects(clean)],
            [self._leading(x) for x in contested],
        )
        # These cannot flip, but they are a part of the shift.
        weak = [replace(self._holding(x), value=np.inf) for x in objects[len(decisions) :]]
        return at_most([*margins, *weak], min(MOST_MARGINS, len(margins) + 1))

    def _rival_score(self, place: int) -> float:
        """Give the score of a candidate's second class. It is not above 0 if the head has none."""
        return float(self._scores[place] - self._leads[place])

    def _holding(self, place: int) -> Margin:
        score = self._scores[place]
        value = logit(score) - logit(self._thresholds.candidate)
        return Margin(float(value), 1 - float(score), *self._gradient(place, 1))

    def _leading(self, place: int) -> Margin:
        value = logit(self._scores[place]) - logit(self._rival_score(place))
        both = zip(self._gradient(place, 1), self._gradient(place, -1, rank=1), strict=True)
        return Margin(float(value), 0, *map(np.concatenate, both))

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

    def _gradient(self, place: int, sign: int, rank: int = 0) -> tuple[Array, Array]:
        """Give the places and slopes of the log-odds of a candidate's best class, or of a later one.

        A listed head has none.
        """
        head = self._head
        if self._anchors is None or not isinstance(head, DenseHead):
            return np.empty(0, int), np.empty(0)
        end = self._ends[head.ends.index(head.scores.tensor)][0]
        anchor = self._anchors[place]
        by_class = head.scores.of(end, head.anchors)[anchor].astype(np.float64)
        ranked = np.argsort(-by_class, kind="stable")
        factors = [(head.scores, ranked[rank])]
        if head.objectness and head.objectness.tensor == head.scores.tensor:
            factors.append((head.objectness, 0))
        places = np.array([x.place(anchor, at, end.size, head.anchors) for x, at in factors])
        score = self._rival_score(place) if rank else self._scores[place]
        # The score is the product of its factors.
        by_factor = score / np.maximum(end.ravel()[places].astype(np.float64), 1e-30)
        return places, sign * logit_slope(np.array(score)) * by_factor
