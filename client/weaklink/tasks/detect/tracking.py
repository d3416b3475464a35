"""A detector makes a decision for each confident object. Another run finds it again by its box."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import special

from weaklink import remote
from weaklink.decisions import NOTHING, Decisions
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.tasks.detect.grader import overlapping
from weaklink.tasks.tracking import Decision, DecisionTracker, Outcome

# A detector lists no object with a lower score.
LEAST_SCORE = 1e-3


class BoxTracker(DecisionTracker):
    def decisions(self, inputs: Inputs) -> list[list[Decision]]:
        threshold = np.float32(self.model.info.threshold)
        return [
            [
                Decision(row, at, int(objects.classes[at]), at, tuple(objects.boxes[at].tolist()))
                for at in range(np.count_nonzero(objects.scores >= threshold))
            ]
            for row, objects in enumerate(self.model.decide(inputs))
        ]

    def outcomes(
        self, inputs: Inputs, decisions: Sequence[Decision], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        by_copy = chain.from_iterable(remote.decide(self.model, inputs, off, with_weak=True))
        return [[self._outcome(objects, decision) for decision in decisions] for objects in by_copy]

    def _outcome(self, objects: Decisions, decision: Decision) -> Outcome:
        is_there = overlapping(objects.boxes, np.array(decision.box))
        is_same_class = objects.classes == decision.class_index
        score = objects.scores[is_there & is_same_class].max(initial=LEAST_SCORE)
        rivals = np.flatnonzero(is_there & ~is_same_class)[:1]
        return Outcome(
            log_odds=float(special.logit(min(score, 1 - 1e-7))),
            holds=bool(score >= self.model.info.candidate_threshold),
            rival=int(objects.classes[rivals].max(initial=NOTHING)),
            rival_score=float(objects.scores[rivals].max(initial=0)),
        )
