"""Run the steps of a diagnosis, on fewer images for the many parts and on more for the few."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.cures import Cure, UnfitCureError, patch_of
from weaklink_service.diagnosis.evidence import Evidence, Examiner
from weaklink_service.diagnosis.lowering import name_in_file
from weaklink_service.diagnosis.matching import NEAR, match
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.pair import LoweredPair
from weaklink_service.diagnosis.parts import Part, grid_of, nodes_to_exclude
from weaklink_service.diagnosis.proposals import cheaper_cures, undoing
from weaklink_service.diagnosis.ranking import HarmMeter, Measured
from weaklink_service.diagnosis.runner import Runner, Values, relative_error
from weaklink_service.diagnosis.trials import Trial
from weaklink_service.diagnosis.wiring import reads
from weaklink_service.engine.device import cpu
from weaklink_service.graph import operators
from weaklink_service.tasks.detect import Detect

# Every part is tried on this many images, and each cure too. The suspects get all the images.
FIRST_IMAGES = 4
MOST_SUSPECTS = 160
# A part is no suspect with less than this share of all the parts' harm, or of 1 if that is less.
NEGLIGIBLE = 1e-4
# A step takes fewer images, down to two, where they would cost more multiply-adds than this.
STEP_MULTIPLY_ADDS = 1e12
# These are the shares of the work at which the first two steps end.
RANKED = 0.35
CONFIRMED = 0.85
# A file holds about this much for a node, with the names of its tensors.
NODE_BYTES = 200


@dataclass(frozen=True)
class TriedCure:
    cure: Cure
    # This share of the part's harm is left with the cure.
    share_left: float
    added_bytes: int


@dataclass(frozen=True)
class Suspect:
    """A part that does harm. The .proto describes each field."""

    tensor: str
    harm: float
    evidence: Evidence
    nodes: Sequence[str]
    has_weights: bool
    cures: Sequence[TriedCure]


@dataclass(frozen=True)
class Findings:
    suspects: Sequence[Suspect]
    # Each matched tensor has its error from the image on, and its local error.
    errors: dict[str, tuple[float, float]]
    layers: int


class Diagnosis:
    def __init__(self, pair: LoweredPair, images: Array, seconds: float) -> None:
        """The most telling images should come first. No further one is begun after `seconds`."""
        self._start = time.monotonic()
        self._seconds = seconds or math.inf
        self._network = network = pair.network
        self._batches = [np.repeat(image[None], pair.batch, axis=0) for image in images]
        first = self._batches[0]
        self._reference = Runner(pair.reference.wiring, first)
        with np.errstate(over="ignore"):
            self._candidate = Runner(pair.candidate.wiring, first.astype(pair.source.dtype))
        self._first_trace = self._reference.trace(first)
        device = cpu(network.device.cores)
        self._meter = HarmMeter(self._reference, pair.reading, self._first_trace, device)

    def run(self, with_cures: bool) -> Iterator[float | Findings]:
        """Yield the share of the work that is done, from time to time, and then the findings.

        There are no findings if most of the reference's layers have no like in the candidate.
        """
        parts = match(self._reference, self._candidate, self._first_trace)
        measured = [self._prepare(part) for part in parts]
        clean = self._first_trace
        local_errors = {
            each.trial.part: relative_error(each.trial.run(clean)[0], clean[each.trial.part.tensor])
            for each in measured
        }
        layers = sum(x.op_type in operators.LINEAR for x in self._reference.wiring.data_nodes)
        if 2 * _count_shared_layers(local_errors) < layers:
            return

        yield from self._measure(measured, range(FIRST_IMAGES), 0, RANKED)
        least = NEGLIGIBLE * min(sum(each.harm for each in measured), 1)
        suspects = _worst_first([each for each in measured if each.harm > least])[:MOST_SUSPECTS]
        done = len(measured[0].harms) if measured else 0
        yield from self._measure(suspects, range(done, len(self._batches)), RANKED, CONFIRMED)
        suspects = _worst_first(suspects)

        cures = {each: self._cured_trials(each) if with_cures else [] for each in suspects}
        cured = [trial for trials in cures.values() for _, trial in trials]
        yield from self._measure(cured, range(done), CONFIRMED, 1)
        examiner = self._examiner()
        reports = [self._report(each, cures[each], examiner) for each in suspects]
        yield Findings(reports, self._errors(local_errors), layers)

    def _prepare(self, part: Part) -> Measured:
        grid = grid_of(self._candidate.wiring, part.rounding.encoder) if part.rounding else None
        axis = self._network.axes.get(name_in_file(part.tensor), 1)
        seen = Observations(axis, grid.ends if grid else None)
        return Measured(Trial.of(self._reference.wiring, self._candidate, part), seen)

    def _errors(self, local_errors: Mapping[Part, float]) -> dict[str, tuple[float, float]]:
        """Give each matched tensor's error from the image on, and its local one, on one image."""
        run = self._candidate.trace(self._batches[0])
        errors: dict[str, tuple[float, float]] = {}
        for part, local in local_errors.items():
            name = name_in_file(part.tensor)
            error = relative_error(run[part.output], self._first_trace[part.tensor])
            _, earlier_local = errors.get(name, (0, 0))
            errors[name] = error, math.hypot(earlier_local, local)
        return errors

    def _measure(
        self, trials: Sequence[Measured], rows: range, start: float, end: float
    ) -> Iterator[float]:
        """Measure trials on as many of these images as fit the work from share `start` to `end`."""
        cost = max(len(trials) * self._network.cost * len(self._batches[0]), 1)
        rows = rows[: max(int(STEP_MULTIPLY_ADDS / cost), 2)]
        rows = range(rows.start, min(rows.stop, len(self._batches)) if trials else 0)
        for count, row in enumerate(rows, 1):
            if row and time.monotonic() - self._start > end * self._seconds:
                return
            self._meter.measure(trials, self._trace(row))
            yield start + (end - start) * count / len(rows)

    def _trace(self, row: int) -> Values:
        return self._reference.trace(self._batches[row]) if row else self._first_trace

    def _cured_trials(self, suspect: Measured) -> list[tuple[Cure, Measured]]:
        assert suspect.seen
        trials = []
        for cure in cheaper_cures(self._candidate.wiring, suspect.trial.part, suspect.seen):
            with contextlib.suppress(UnfitCureError):
                trials.append((cure, Measured(suspect.trial.cured(self._reference.wiring, cure))))
        return trials

    def _report(
        self, suspect: Measured, cured: Sequence[tuple[Cure, Measured]], examiner: Examiner
    ) -> Suspect:
        assert suspect.seen
        part = suspect.trial.part
        shares = [
            (cure, trial.harm / max(float(np.mean(suspect.harms[: len(trial.harms)])), 1e-30))
            for cure, trial in cured
            if trial.harms
        ]
        cures = []
        for cure, share_left in [*shares, (undoing(part), 0)]:
            with contextlib.suppress(UnfitCureError):
                cures.append(TriedCure(cure, share_left, self._added_bytes(part, cure)))
        return Suspect(
            tensor=name_in_file(part.tensor),
            harm=suspect.harm,
            evidence=examiner.examine(part, suspect.seen),
            nodes=nodes_to_exclude(self._reference.wiring, part),
            has_weights=any(node.op_type in operators.LINEAR for node in part.reference_nodes),
            cures=cures,
        )

    def _added_bytes(self, part: Part, cure: Cure) -> int:
        """Estimate how much larger a cure makes the file."""
        wiring = self._candidate.wiring
        patch = patch_of(self._reference.wiring, wiring, [cure])
        added = sum(values.nbytes for values in patch.constants.values())
        added += NODE_BYTES * len(patch.nodes)
        if part.rounding or cure.kind == "level":
            return added
        old_nodes = wiring.leading_to([part.output], part.inputs)
        read = {name for node in old_nodes for name in reads(node)}
        return added - sum(wiring.constants[x].nbytes for x in read if x in wiring.constants)

    def _examiner(self) -> Examiner:
        floats = {name: x for name, x in self._first_trace.items() if x.dtype.kind == "f"}
        peaks = {name: float(np.abs(values).max(initial=0)) for name, values in floats.items()}
        is_detector = isinstance(self._network.task, Detect)
        return Examiner(self._reference.wiring, self._candidate.wiring, peaks, is_detector)


def _worst_first(measured: Sequence[Measured]) -> list[Measured]:
    """Sort trials by their harm. Of two that are level, the earlier in the network comes first."""
    return sorted(measured, key=lambda each: -each.harm)


def _count_shared_layers(local_errors: Mapping[Part, float]) -> int:
    """Count the reference's layers whose job the candidate does in much the same way."""
    shared = (part for part, error in local_errors.items() if error < NEAR)
    nodes = (node for part in shared for node in part.reference_nodes)
    return len({node.output[0] for node in nodes if node.op_type in operators.LINEAR})
