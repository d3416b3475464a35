"""The sound model in which each part of the candidate is tried.

That is the reference, as a rule. But a converter may scale a layer's channels, and undo that in the
next layer, as cross-layer equalisation does. The two layers then each look broken, and the ranges
between them look wrong. If the candidate is sound once its roundings are taken out, then that model
is the baseline, and the roundings are the only parts to try.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from weaklink_proto.tensors import Array
from weaklink_service.analyses.candidate import Reading
from weaklink_service.diagnosis.cures import patch_of
from weaklink_service.diagnosis.parts import Part
from weaklink_service.diagnosis.patching import with_patch
from weaklink_service.diagnosis.proposals import undoing
from weaklink_service.diagnosis.runner import Runner, Values
from weaklink_service.diagnosis.wiring import Wiring
from weaklink_service.tasks.task import Outputs


@dataclass(frozen=True)
class Site:
    """Where a part lies in the baseline."""

    # Each tensor that the part reads has the baseline's tensor that stands for it.
    inputs: Mapping[str, str]
    # The part's result takes this tensor's place.
    tensor: str


@dataclass(frozen=True)
class Baseline:
    runner: Runner
    reading: Reading
    sites: Mapping[Part, Site]

    @classmethod
    def of_reference(cls, runner: Runner, reading: Reading, parts: Sequence[Part]) -> "Baseline":
        return cls(runner, reading, {part: Site(part.inputs, part.tensor) for part in parts})

    @classmethod
    def without_roundings(
        cls,
        reference: Wiring,
        candidate: Runner,
        reading: Reading,
        parts: Sequence[Part],
        batch: Array,
    ) -> "Baseline":
        """`reading` is the candidate's, and `batch` is any input."""
        roundings = [part for part in parts if part.rounding]
        patch = patch_of(reference, candidate.wiring, [undoing(part) for part in roundings])
        wiring = with_patch(candidate.wiring, patch)
        sites = {
            # An Identity now writes each rounding's output, from the tensor that it would round.
            part: Site({name: name for name in part.inputs}, wiring.producers[part.output].input[0])
            for part in roundings
        }
        return cls(Runner(wiring, candidate.as_input(batch)), reading, sites)

    def outputs(self, results: Values) -> Outputs:
        """Read the task's ends from a run. It may have more rows than the file declares, or fewer."""
        rows = self.reading.file.source.batch
        ends = {name: results[name] for name in self.reading.tensors}
        if rows != self.runner.rows:
            ends = {name: values[:1].repeat(rows, axis=0) for name, values in ends.items()}
        return self.reading.outputs(ends)
