"""A classifier makes one decision about an image: its top class."""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.statistics import log_odds
from weaklink.tasks.tracking import Decision, DecisionTracker, Outcome


class TopClassTracker(DecisionTracker):
    def decisions(self, inputs: Inputs) -> list[list[Decision]]:
        tops = self.model.log_probabilities(inputs).argmax(axis=1).tolist()
        return [[Decision(row, 0, top, gradient_target=top)] for row, top in enumerate(tops)]

    def outcomes(
        self, inputs: Inputs, decisions: Sequence[Decision], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        by_copy = self.model.log_probabilities(inputs, off)
        return [
            [_outcome(logs, decision.class_index) for decision in decisions] for logs in by_copy
        ]


def _outcome(logs: Array, index: int) -> Outcome:
    """Read how a class stands from one image's log-probabilities."""
    rival = int(np.where(np.arange(len(logs)) == index, -np.inf, logs).argmax())
    odds = float(log_odds(logs[None], index)[0])
    return Outcome(odds, bool(logs.argmax() == index), rival, float(np.exp(logs[rival])))
