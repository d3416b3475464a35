"""Find where a candidate's loss comes from.

The service ranks the candidate's parts by the harm that each does alone. Causes act together, so
the suspects are then undone in the candidate itself, until its scores are the reference's again.
The smallest such set that the search finds holds the causes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.compare.causes_record import Cause, CauseKind, Diagnosis, TensorError
from weaklink.compare.causes_words import problem_and_advice
from weaklink.inputs import Inputs, as_inputs
from weaklink.progress import Deadline, Reporter
from weaklink.remote.diagnosis_calls import Cure, Findings, Suspect
from weaklink.search.greedy import Objective, Step, greedy_search
from weaklink.search.shortening import pruned, shortest_prefix

# The search uses this many images, if they fit in this many bytes.
MOST_IMAGES = 32
MOST_BYTES = 64 << 20
FEWEST_IMAGES = 4
# The ranking uses this many of them, and may take this share of the time.
RANKING_IMAGES = 24
RANKING_SHARE = 0.6
# The scores are restored once the divergence is a tenth of the candidate's, held within these
# limits. A sound int8 file has about as much.
RESTORED = (0.02, 0.08)
# This many causes are chosen by trying several each, and no larger set is pruned.
CAREFUL_STEPS = 4
# A set explains the loss in part only if it undoes this share of it.
LEAST_UNDONE = 0.25
# These kinds come from no quantizer and no cast, so leaving nodes out of those does not help.
NOT_ROUNDING = ("different_operator", "different_constant", "different_weights", "different_bias")

UNEXPLAINED = (
    "No part of the candidate explains the loss when it is undone. The files may differ in many "
    "places at once, or in a way that their tensors cannot be matched across."
)
PARTLY_EXPLAINED = "These causes explain only part of the loss."
UNNAMED_NODES = (
    "The reference's nodes have no names, so none can be listed to exclude. Give each a name "
    "before you convert it again."
)
OUT_OF_TIME = "The time budget ended the search, so a smaller set may do as well."


class CureMeter:
    """Measures the candidate's mean divergence with sets of cures, and each set only once."""

    def __init__(self, model: remote.UploadedModel, inputs: Inputs) -> None:
        self.model = model
        fitting = MOST_BYTES // (4 * math.prod(inputs.shape))
        count = min(inputs.count, MOST_IMAGES, max(fitting, FEWEST_IMAGES))
        self.inputs = as_inputs(inputs.read(range(count)))
        # This is each image's divergence with no cure.
        self.by_image = remote.measure_cures(model, self.inputs, [[]])[0]
        self.uncured = float(self.by_image.mean()) if self.by_image.size else math.nan
        self._known: dict[frozenset[Cure], float] = {frozenset(): self.uncured}
        self.advance: Callable[[float], None] = lambda _: None

    @property
    def restored(self) -> float:
        """Give the divergence at which the candidate's scores count as the reference's."""
        return min(float(np.clip(self.uncured / 10, *RESTORED)), self.uncured / 4)

    def __call__(self, cures: Sequence[Cure]) -> float:
        key = frozenset(cures)
        if key not in self._known:
            self._known[key] = float(remote.measure_cures(self.model, self.inputs, [cures]).mean())
            self.advance(1)
        return self._known[key]


@dataclass(frozen=True)
class Investigation:
    """A diagnosis, with what mending needs beyond the record."""

    diagnosis: Diagnosis
    meter: CureMeter
    # The causes come first, and then the other suspects. Within each, the most harmful is first.
    suspects: Sequence[Suspect] = ()
    # This is the number of the reference's layers with weights.
    layers: int = 0


def find_causes(
    model: remote.UploadedModel,
    inputs: Inputs,
    reporter: Reporter,
    deadline: Deadline,
) -> Investigation:
    """Diagnose the model's candidate on the first of the inputs."""
    meter = CureMeter(model, inputs)

    def without_causes(note: str, findings: Findings | None = None) -> Investigation:
        divergence = meter.uncured if meter.by_image.size else None
        diagnosis = Diagnosis(
            divergence=divergence,
            divergence_left=divergence,
            is_complete=False,
            errors=_errors(findings) if findings else [],
            note=note,
        )
        return Investigation(diagnosis, meter)

    with reporter.task("Ranking the suspects", 1) as advance:
        seconds = deadline.share(RANKING_SHARE).seconds_left
        findings = remote.diagnose(model, _telling_images(meter), seconds, advance)
    if isinstance(findings, str):
        return without_causes(findings)

    with reporter.task("Undoing the suspects", None) as meter.advance:
        causes = _smallest_set([x for x in findings.suspects if x.undoing], meter, deadline)
    left = meter(_undoing(causes))
    if not causes or left > (1 - LEAST_UNDONE) * meter.uncured:
        return without_causes(UNEXPLAINED, findings)

    causes.sort(key=findings.suspects.index)
    is_complete = left <= meter.restored
    rounded = [cause for cause in causes if cause.evidence.kind not in NOT_ROUNDING]
    notes = {
        PARTLY_EXPLAINED: not is_complete,
        OUT_OF_TIME: deadline.is_past,
        UNNAMED_NODES: rounded and not any(cause.nodes for cause in rounded),
    }
    total_harm = sum(suspect.harm for suspect in findings.suspects)
    diagnosis = Diagnosis(
        causes=[_cause(suspect, total_harm) for suspect in causes],
        divergence=meter.uncured,
        divergence_left=left,
        is_complete=is_complete,
        errors=_errors(findings),
        nodes_to_exclude=list(dict.fromkeys(node for cause in rounded for node in cause.nodes)),
        note=" ".join(note for note, applies in notes.items() if applies),
    )
    others = [suspect for suspect in findings.suspects if suspect not in causes]
    return Investigation(diagnosis, meter, [*causes, *others], findings.layers)


def _telling_images(meter: CureMeter) -> Inputs:
    """Put the worst image first, and then the others that show the loss, in their own order.

    Sorting them all would not do. Where a candidate has collapsed, its worst images are those of
    which the reference is surest, and those hide the smaller faults.
    """
    if not meter.by_image.size:
        return meter.inputs.subset([0])
    ranks = np.where(meter.by_image < meter.uncured / 4, 2, 1)
    ranks[meter.by_image.argmax()] = 0
    return meter.inputs.subset(np.argsort(ranks, kind="stable")[:RANKING_IMAGES])


def _undoing(suspects: Sequence[Suspect]) -> list[Cure]:
    return [suspect.undoing for suspect in suspects if suspect.undoing]


class _Undoing(Objective[Suspect, float]):
    """Minimises the divergence that is left when a set of suspects is undone."""

    finalists = 3

    def __init__(self, meter: CureMeter) -> None:
        self._meter = meter

    def screen(self, sets: Sequence[tuple[Suspect, ...]], current: float) -> Array:
        return np.array([-suspects[-1].harm for suspects in sets])

    def measure(self, sets: Sequence[tuple[Suspect, ...]]) -> list[float]:
        return [self._meter(_undoing(suspects)) for suspects in sets]

    def cost(self, result: float) -> float:
        return result


def _smallest_set(suspects: list[Suspect], meter: CureMeter, deadline: Deadline) -> list[Suspect]:
    """Find few suspects that restore the scores when they are undone, or come as near as all do."""

    def left(undone: Sequence[Suspect]) -> float:
        return meter(_undoing(undone))

    def is_finished(steps: list[Step[Suspect, float]]) -> bool:
        # Where a step gains little, there are many causes, and trying a few tells nothing.
        is_slow = len(steps) > 1 and steps[-1].result > 0.75 * steps[-2].result
        is_done = steps[-1].result <= meter.restored or len(steps) > CAREFUL_STEPS
        return is_done or is_slow or (len(steps) > 1 and deadline.is_past)

    start = Step[Suspect, float]((), meter.uncured, suspects)
    last = greedy_search(start, _Undoing(meter), is_finished)[-1]
    chosen = list(last.items)
    goal = meter.restored
    if last.result > goal:
        everything = [*chosen, *last.candidates]
        goal = reachable(goal, left(everything))
        chosen = shortest_prefix(everything, lambda x: not deadline.is_past and left(x) <= goal)
    if len(chosen) > CAREFUL_STEPS:
        return chosen
    return pruned(chosen, lambda sets: list(map(left, sets)), goal, lambda _: deadline.is_past)


def reachable(goal: float, best: float) -> float:
    """Give the goal, or if the best that can be done misses it, a goal a little above the best."""
    return goal if best <= goal else 1.2 * best


def _cause(suspect: Suspect, total_harm: float) -> Cause:
    problem, advice = problem_and_advice(suspect.evidence)
    return Cause(
        tensor=suspect.tensor,
        kind=cast(CauseKind, suspect.evidence.kind),
        share=suspect.harm / total_harm,
        divergence=suspect.harm,
        problem=problem,
        advice=advice,
        channels=list(suspect.evidence.channels),
        nodes=list(suspect.nodes),
    )


def _errors(findings: Findings) -> list[TensorError]:
    def finite(error: float) -> float | None:
        return error if math.isfinite(error) else None

    return [
        TensorError(tensor=tensor, error=finite(error), local_error=finite(local_error))
        for tensor, (error, local_error) in findings.errors.items()
    ]
