"""Measure the harm of each part, by making it the reference's only change.

The harm is the task's divergence from the untouched reference. Where tensors differ most is often
not where the harm is, so the size of a part's error only says whether it is a suspect at all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.candidate import Reading
from weaklink_service.diagnosis.matching import SAME
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.replay import Replay
from weaklink_service.diagnosis.runner import Runner, Values, relative_error
from weaklink_service.diagnosis.trials import Trial
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.runtime import Device, RunError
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
    """A trial, with its harm on each image so far."""

    trial: Trial
    # A cured trial has none.
    seen: Observations | None = None
    harms: list[float] = field(default_factory=list)

    @property
    def harm(self) -> float:
        return float(np.mean(self.harms)) if self.harms else 0


class HarmMeter:
    def __init__(self, reference: Runner, reading: Reading, clean: Values, device: Device) -> None:
        """`clean` is any one trace of the reference."""
        self._reading = reading
        self._replay = Replay(reference, reading.tensors, clean)
        self._device = device

    def measure(self, trials: Sequence[Measured], clean: Values) -> None:
        """Add each trial's harm on the image of which `clean` is the trace."""
        expected = self._outputs([clean[name] for name in self._reading.tensors])

        def add(measured: Measured) -> None:
            measured.harms.append(self._harm(measured, clean, expected))

        for _ in across_lanes(self._device, add, trials):
            pass

    def _harm(self, measured: Measured, clean: Values, expected: Outputs) -> float:
        tensor = measured.trial.part.tensor
        try:
            values, saturation = measured.trial.run(clean)
            if measured.seen:
                measured.seen.add(clean[tensor], values, saturation)
            if relative_error(values, clean[tensor]) < SAME:
                return 0
            got = self._outputs(self._replay.run(clean, tensor, values))
            return divergence(self._reading.task, expected, got)
        except (RunError, InputError):
            # After a selection, a changed tensor need not fit the clean ones beside it.
            return 0

    def _outputs(self, results: Sequence[Array]) -> Outputs:
        return self._reading.outputs(dict(zip(self._reading.tensors, results, strict=True)))
