"""Measure the harm of each part, by making it the baseline's only change.

The harm is the task's divergence from the untouched baseline. Where tensors differ most is often
not where the harm is, so the size of a part's error only says whether it is a suspect at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink_service.diagnosis.baseline import Baseline
from weaklink_service.diagnosis.matching import SAME
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.replay import Replay
from weaklink_service.diagnosis.runner import Values
from weaklink_service.diagnosis.trials import Trial
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.runtime import Device
from weaklink_service.errors import InputError
from weaklink_service.tasks.task import Outputs, Task

# A run that gives NaN or infinity has this divergence, which is above that of any wrong decision.
NOT_FINITE = 20.0


def divergence(task: Task, expected: Outputs, got: Outputs) -> float:
    """Give the task's divergence. An image on which the reference itself fails counts for nothing."""
    if not all(np.isfinite(end).all() for end in expected.ends):
        return 0
    if not all(np.isfinite(end).all() for end in got.ends):
        return NOT_FINITE
    return min(task.divergence(expected, got), NOT_FINITE)


@dataclass(eq=False)
class Measured:
    """A trial, with what it has shown and its harm on each image so far."""

    trial: Trial
    seen: Observations
    harms: list[float] = field(default_factory=list)

    @property
    def harm(self) -> float:
        return float(np.mean(self.harms)) if self.harms else 0


class HarmMeter:
    def __init__(self, baseline: Baseline, clean: Values, device: Device) -> None:
        """`clean` is any one trace of the baseline."""
        self._baseline = baseline
        self._replay = Replay(baseline.runner, baseline.reading.tensors, clean)
        self._device = device

    def measure(self, trials: Sequence[Measured], clean: Values) -> None:
        """Add each trial's harm on the image of which `clean` is the trace."""
        expected = self._baseline.outputs(clean)
        harms = across_lanes(self._device, lambda each: self._harm(each, clean, expected), trials)
        for measured, harm in zip(trials, harms, strict=True):
            measured.harms.append(harm)

    def _harm(self, measured: Measured, clean: Values, expected: Outputs) -> float:
        tensor = measured.trial.site.tensor
        try:
            values, saturation = measured.trial.run(clean)
            measured.seen.add(clean[tensor], values, saturation)
            if measured.seen.errors[-1] < SAME:
                return 0
            got = self._baseline.outputs(self._replay.run(clean, tensor, values))
            return divergence(self._baseline.reading.task, expected, got)
        except InputError:
            # After a selection, a changed tensor need not fit the clean ones beside it.
            return 0
