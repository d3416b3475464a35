"""Run the steps of a diagnosis, on fewer images for the many parts and on more for the few."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.baseline import Baseline, Site
from weaklink_service.diagnosis.cures import Cure, UnfitCureError
from weaklink_service.diagnosis.evidence import Examiner
from weaklink_service.diagnosis.lowering import name_in_file
from weaklink_service.diagnosis.matching import NEAR, match
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.pair import LoweredPair
from weaklink_service.diagnosis.parts import Part, grid_of
from weaklink_service.diagnosis.proposals import cheaper_cures
from weaklink_service.diagnosis.ranking import HarmMeter, Measured, divergence
from weaklink_service.diagnosis.report import Findings, roots_first, suspect_of
from weaklink_service.diagnosis.runner import Runner, Values, relative_error
from weaklink_service.diagnosis.trials import Trial
from weaklink_service.engine.device import cpu
from weaklink_service.engine.runtime import RunError
from weaklink_service.graph import operators
from weaklink_service.tasks.detect import Detect

# Every part is tried on this many images, and each cure too. The suspects get all the images.
FIRST_IMAGES = 8
MOST_SUSPECTS = 160
# A part is no suspect with less than this share of all the parts' harm, or of 1 if that is less.
NEGLIGIBLE = 1e-4
# A step takes fewer images, down to two, where they would cost more multiply-adds than this.
STEP_MULTIPLY_ADDS = 1.2e12
# These are the shares of the work at which the first two steps end.
RANKED = 0.45
CONFIRMED = 0.85
# Two parts with a local error above this may undo each other.
LARGE_ERROR = 0.2
# The candidate without its roundings is sound if it keeps at most this share of its divergence.
SOUND_SHARE = 0.1


class NoMatchError(Exception):
    """The two files' tensors cannot be matched. The message is a sentence that says why."""


def diagnose(pair: LoweredPair, images: Array, seconds: float) -> Iterator[float | Findings]:
    """Yield the share of the work that is done, from time to time, and then the findings.

    The most telling images should come first. No further one is begun after `seconds`, unless
    that is 0.
    """
    clock = _Clock(seconds)
    yield from _matched(pair, images).run(clock)


def _matched(pair: LoweredPair, images: Array) -> "_Diagnosis":
    if not pair.has_same_layout:
        raise NoMatchError(
            "The two files' outputs are laid out differently, so their tensors cannot be matched."
        )
    failures = []
    for rows in pair.batch_sizes:
        try:
            return _Diagnosis(pair, [np.repeat(image[None], rows, axis=0) for image in images])
        except RunError as error:
            failures.append(error)
    if len(failures) > 1:
        raise NoMatchError(
            "Each file has another batch size written into its nodes, so their tensors cannot be "
            "matched. Export the reference with the candidate's batch size."
        )
    raise NoMatchError(f"The files' nodes cannot be run one by one. {failures[0]}")


class _Clock:
    def __init__(self, seconds: float) -> None:
        self._start = time.monotonic()
        self._seconds = seconds or math.inf

    def is_past(self, share: float) -> bool:
        return time.monotonic() - self._start > share * self._seconds


class _Diagnosis:
    """The candidate's parts, each ready to be tried in the baseline."""

    def __init__(self, pair: LoweredPair, batches: Sequence[Array]) -> None:
        self._network = pair.network
        self._batches = batches
        self._reference = Runner(pair.reference.wiring, batches[0])
        with np.errstate(over="ignore"):
            self._candidate = Runner(pair.candidate.wiring, batches[0].astype(pair.source.dtype))
        clean = self._reference.trace(batches[0])
        self._examiner = self._examiner_for(clean)
        parts = match(self._reference, self._candidate, clean)
        self._baseline = Baseline.of_reference(self._reference, pair.reading, parts)
        self._measured, local_errors = self._prepare(clean)
        if unrounded := self._sound_without_roundings(pair, local_errors):
            self._baseline = unrounded
            clean = unrounded.runner.trace(batches[0])
            self._measured, local_errors = self._prepare(clean)
        elif 2 * _count_shared_layers(local_errors) < self._layers:
            raise NoMatchError(
                "Most of the reference's layers have no like in the candidate, as with two models "
                "that were trained apart. So no single place causes the difference."
            )
        self._errors = self._errors_along_the_network(clean, local_errors)
        self._meter = HarmMeter(self._baseline, clean, cpu(self._network.device.cores))

    def run(self, clock: _Clock) -> Iterator[float | Findings]:
        measured = self._measured
        yield from self._measure(measured, range(FIRST_IMAGES), clock, 0, RANKED)
        first_images = len(measured[0].harms) if measured else 0
        least = NEGLIGIBLE * min(sum(each.harm for each in measured), 1)
        suspects = _worst_first([each for each in measured if each.harm > least])[:MOST_SUSPECTS]

        other_images = range(first_images, len(self._batches))
        yield from self._measure(suspects, other_images, clock, RANKED, CONFIRMED)

        cures = {each: self._cured_trials(each) for each in _worst_first(suspects)}
        cured = [trial for trials in cures.values() for _, trial in trials]
        yield from self._measure(cured, range(first_images), clock, CONFIRMED, 1)
        reports = {x.trial.part: suspect_of(x, cures[x], self._examiner) for x in cures}
        yield Findings(roots_first(reports), self._errors, self._layers)

    @property
    def _layers(self) -> int:
        return sum(node.op_type in operators.LINEAR for node in self._reference.wiring.data_nodes)

    def _examiner_for(self, clean: Values) -> Examiner:
        floats = {name: values for name, values in clean.items() if values.dtype.kind == "f"}
        peaks = {name: float(np.abs(values).max(initial=0)) for name, values in floats.items()}
        is_detector = isinstance(self._network.task, Detect)
        return Examiner(self._reference.wiring, self._candidate.wiring, peaks, is_detector)

    def _prepare(self, clean: Values) -> tuple[list[Measured], dict[Part, float]]:
        """Make a trial for each of the baseline's parts, and give each one's error on one image."""
        measured = [self._trial_of(part, site) for part, site in self._baseline.sites.items()]
        trials = (each.trial for each in measured)
        errors = {x.part: relative_error(x.run(clean)[0], clean[x.site.tensor]) for x in trials}
        return measured, errors

    def _trial_of(self, part: Part, site: Site) -> Measured:
        grid = grid_of(self._candidate.wiring, part.rounding.encoder) if part.rounding else None
        axis = self._network.axes.get(name_in_file(self._reference.wiring, part.tensor), 1)
        trial = Trial.of(self._reference.wiring, self._candidate, part, site)
        return Measured(trial, Observations(axis, grid.ends if grid else None))

    def _sound_without_roundings(
        self, pair: LoweredPair, local_errors: Mapping[Part, float]
    ) -> Baseline | None:
        """Give the candidate without its roundings, if its large errors cancel and that is sound."""
        parts = list(local_errors)
        large = [part for part in parts if not part.rounding and local_errors[part] > LARGE_ERROR]
        if len(large) < 2 or not any(part.rounding for part in parts):
            return None
        reading = pair.candidate_reading
        try:
            unrounded = Baseline.without_roundings(
                self._reference.wiring, self._candidate, reading, parts, self._batches[0]
            )
        except UnfitCureError:
            return None
        before = after = 0.0
        for batch in self._batches[:FIRST_IMAGES]:
            expected = pair.reading.run(batch[0])
            before += divergence(reading.task, expected, reading.run(batch[0]))
            got = unrounded.outputs(unrounded.runner.trace(batch))
            after += divergence(reading.task, expected, got)
        return unrounded if after < SOUND_SHARE * before else None

    def _errors_along_the_network(
        self, clean: Values, local_errors: Mapping[Part, float]
    ) -> dict[str, tuple[float, float]]:
        """Give each matched tensor's error from the image on, and its local one, on one image."""
        run = self._candidate.trace(self._batches[0])
        errors: dict[str, tuple[float, float]] = {}
        for part, site in self._baseline.sites.items():
            name = name_in_file(self._reference.wiring, part.tensor)
            error = relative_error(run[part.output], clean[site.tensor])
            _, earlier_local = errors.get(name, (0, 0))
            errors[name] = error, math.hypot(earlier_local, local_errors[part])
        return errors

    def _measure(
        self, trials: Sequence[Measured], rows: range, clock: _Clock, start: float, end: float
    ) -> Iterator[float]:
        """Measure trials on as many of these images as fit the work from share `start` to `end`."""
        if not trials:
            return
        cost = len(trials) * max(self._network.cost, 1) * len(self._batches[0])
        rows = range(len(self._batches))[rows.start : rows.stop]
        rows = rows[: max(int(STEP_MULTIPLY_ADDS / cost), 2)]
        for count, row in enumerate(rows, 1):
            if row and clock.is_past(end):
                return
            self._meter.measure(trials, self._baseline.runner.trace(self._batches[row]))
            yield start + (end - start) * count / len(rows)

    def _cured_trials(self, suspect: Measured) -> list[tuple[Cure, Measured]]:
        trials = []
        for cure in cheaper_cures(self._candidate.wiring, suspect.trial.part, suspect.seen):
            with contextlib.suppress(UnfitCureError):
                trial = suspect.trial.cured(self._reference.wiring, cure)
                trials.append((cure, Measured(trial, Observations(suspect.seen.axis))))
        return trials


def _worst_first(measured: Sequence[Measured]) -> list[Measured]:
    """Sort trials by their harm. Of two that are level, the earlier in the network comes first."""
    return sorted(measured, key=lambda each: -each.harm)


def _count_shared_layers(local_errors: Mapping[Part, float]) -> int:
    """Count the reference's layers whose job the candidate does in much the same way."""
    shared = (part for part, error in local_errors.items() if error < NEAR)
    nodes = (node for part in shared for node in part.reference_nodes)
    return len({node.output[0] for node in nodes if node.op_type in operators.LINEAR})
