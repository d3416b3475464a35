"""Screen some images, round by round.

The first round sweeps a few images in full. Each of the next screens more images, with what all
earlier rounds have taught. The last ones go over every image again: they move the cut-off, and sample
what lies beyond it, until the bound on the recall is high enough.

A round is planned only from the rounds before it. So neither the size of the calls, nor where a run
was stopped and resumed, changes which pairs are run.
"""

import contextlib
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.screen.bound import Evidence, clocks
from weaklink.audit.screen.cut_off import CutOff, LevelCounts
from weaklink.audit.screen.levels_left import WAS_RUN, LevelsLeft
from weaklink.audit.screen.safety import FIRST_SAFE, LEVELS, Calibration
from weaklink.audit.screen.steps import Step
from weaklink.inputs import Inputs
from weaklink.layers import sweep_cost
from weaklink.remote.transport import overlapped

# The screen goes on until it has proved this share of the flips found.
LEAST_RECALL = 0.97
CALIBRATION_IMAGES = 2
# The cut-off aims to miss at most this share of the flips. It is halved if the bound stays short.
MISSED_SHARE = 0.004
# So many cut-offs are weighed, each of which should miss half as many as the last.
TRIED_CUT_OFFS = 5
# The misses beyond a cut-off are extrapolated, so its sample is priced for this many times as many.
CAUTION = 2
# The first look at an image aims at this instead, since its cut-off can be raised but never lowered.
FIRST_MISSED_SHARE = 0.008
# Going over the images again costs about as much as a sample at this exposure does.
LEAST_EXPOSURE = 0.01
# Past this exposure the sample has most of what is left, so all of that is run.
MOST_EXPOSURE = 1.5
# Calls are sized as if a screen ran this share of the sweep.
USUAL_SHARE = 0.25
# An image's estimates take at most this many bytes for each channel.
RISK_BYTES = 64

# It sweeps the marked pairs of some rows, as `remote.sweep_rows` does. Several threads may call it.
SweepPairs = Callable[[list[int], Array], remote.SweptBatch]
# It estimates the risks of some rows, as `remote.estimate_risks` does.
EstimateRisks = Callable[[list[int]], list[remote.ImageRisks]]
Done = tuple[Step, remote.SweptBatch]
Job = TypeVar("Job")


@dataclass(frozen=True)
class Coverage:
    """How much of the sweep a screen stands for."""

    # The share of the pairs that were run, and that of the sweep's multiply-adds.
    share_run: float
    cost_share: float
    # With 95% confidence, at most this many flips were missed, and at least this share was found.
    most_missed: int
    recall_bound: float
    # The flips that were found, and how many flipping pairs only the random sample found.
    flips: int
    found_by_sample: int
    # How often the bound was short.
    widenings: int
    # It is empty if the model has gradients. Without them, a screen saves less.
    why_no_gradients: str


class Screen:
    """It runs once: exhaust `run`, and then read `coverage`."""

    def __init__(
        self,
        model: remote.UploadedModel,
        inputs: Inputs,
        rows: Sequence[int],
        seed: int,
        sweep: SweepPairs | None = None,
        estimate: EstimateRisks | None = None,
    ) -> None:
        """The rows should come in a random order, since the first ones teach it about the others."""
        self._model = model
        self._inputs = inputs
        self._rows = [int(row) for row in rows]
        self._seed = seed
        self._sweep = sweep or (lambda x, pairs: remote.sweep_rows(model, inputs, x, pairs=pairs))
        self._estimate = estimate or functools.partial(remote.estimate_risks, model, inputs)
        self._costs = np.array([layer.cost for layer in model.layers], np.float64)
        self._widths = np.array([layer.channels for layer in model.layers])
        # Each channel's layer.
        self._layers = np.repeat(np.arange(len(self._widths)), self._widths)
        self._channels = len(self._layers)
        self._errors = np.zeros((2, self._channels))
        self._counts = LevelCounts(len(self._widths))
        self._evidence = Evidence()
        self._exposure = 0.0
        self._widenings = 0
        self._why_no_gradients = ""
        self._saved: dict[int, list[Step]] = defaultdict(list)
        self._left = LevelsLeft(self._rows, self._channels)

    def run(self, saved: Iterable[Step] = ()) -> Generator[Done, None, None]:
        """Yield each new step, with the results of its sweep. No pair is run twice.

        `saved` are the steps that earlier runs yielded, with the same model, rows and seed.
        """
        for step in saved:
            self._saved[step.round].append(step)
        numbers = itertools.count()
        with contextlib.closing(self._left):
            for rows in _growing_parts(self._rows):
                yield from self._first_look(next(numbers), rows)
            while self._recall_bound() < LEAST_RECALL:
                yield from self._further_look(next(numbers))

    @property
    def coverage(self) -> Coverage:
        left = self._counts.left.sum(axis=1)
        pairs = len(self._rows) * self._widths
        most_missed = self._most_missed()
        assert most_missed is not None, "The screen has not finished."
        return Coverage(
            share_run=float(1 - left.sum() / max(pairs.sum(), 1)),
            cost_share=float(1 - left @ self._costs / max(pairs @ self._costs, 1)),
            most_missed=most_missed,
            recall_bound=self._recall_bound(),
            flips=self._evidence.flips,
            found_by_sample=self._evidence.sampled,
            widenings=self._widenings,
            why_no_gradients=self._why_no_gradients,
        )

    def _most_missed(self) -> int | None:
        return self._evidence.most_missed(self._exposure) if self._counts.left.any() else 0

    def _recall_bound(self) -> float:
        if (missed := self._most_missed()) is None:
            return 0.0
        return self._evidence.flips / (self._evidence.flips + missed) if missed else 1.0

    def _first_look(self, number: int, rows: list[int]) -> Iterator[Done]:
        """Estimate the risks of new images, and run the pairs below the cut-off."""
        calibration = Calibration.learned(self._errors, self._widths)
        cut_off = self._counts.cut_off(self._costs, FIRST_MISSED_SHARE, is_for_new_images=True)

        def call(some: list[int]) -> Done:
            risks = self._estimate(some)
            # Nothing is known in the first round, so every level is 0.
            levels = np.stack([calibration.levels(own) for own in risks])
            pairs = levels < cut_off.levels[self._layers]
            batch = self._sweep(some, pairs)
            shifts = np.hstack([batch.shifts[layer.tensor] for layer in self._model.layers])
            errors = np.sum(list(map(calibration.observed_errors, risks, shifts, pairs)), axis=0)
            flipped = self._flipped(batch)
            why = risks[0].why_no_gradients
            return Step(number, np.array(some), _packed(pairs), flipped, levels, errors, why), batch

        def count(step: Step) -> None:
            self._errors += step.errors
            self._why_no_gradients = step.why_no_gradients
            self._counts.left += self._counts.of(self._layers, step.levels, step.levels < LEVELS)
            self._count(step, step.levels, cut_off.levels)

        todo = self._after_saved(number, rows, count)
        for step, batch in self._calls(call, self._batches(todo, USUAL_SHARE if number else 1)):
            count(step)
            yield step, batch

    def _further_look(self, number: int) -> Iterator[Done]:
        """Go over all the images again, with a wider cut-off and a larger sample."""
        self._widenings += bool(self._exposure)
        cut_off = self._cheapest_cut_off()
        exposure = self._next_exposure(cut_off.expected_missed)
        limits = cut_off.levels if math.isfinite(exposure) else np.full(len(self._costs), LEVELS)

        def chosen(some: list[int]) -> tuple[list[int], Array]:
            levels = self._left.read(some)
            is_sampled = (self._clocks(some) < exposure) & (levels != WAS_RUN)
            pairs = (levels < limits[self._layers]) | is_sampled
            has_any = pairs.any(axis=1)
            return list(itertools.compress(some, has_any)), pairs[has_any]

        def call(job: tuple[list[int], Array]) -> Done:
            some, pairs = job
            batch = self._sweep(some, pairs)
            nothing = np.empty(0, np.uint8)
            flipped = self._flipped(batch)
            return Step(number, np.array(some), _packed(pairs), flipped, nothing, nothing), batch

        def count(step: Step) -> None:
            self._count(step, self._left.read(step.rows.tolist()), limits)

        todo = self._after_saved(number, self._rows, count)
        jobs = map(chosen, self._batches(todo, max(1 - math.exp(-exposure), USUAL_SHARE)))
        for step, batch in self._calls(call, (job for job in jobs if job[0])):
            count(step)
            yield step, batch
        self._exposure = exposure

    def _cheapest_cut_off(self) -> CutOff:
        """A wider cut-off costs more, but leaves fewer flips to enlarge the sample. Weigh the two."""
        # The sample's flips have joined the counts, which by itself moves the cut-off out. That is
        # enough the first time that the bound is short, since chance is the usual cause.
        most_missed = MISSED_SHARE / 2 ** max(self._widenings - 1, 0)

        def saving(cut_off: CutOff) -> float:
            """The multiply-adds that neither the cut-off nor the sample would spend."""
            exposure = self._evidence.expected_exposure(
                LEAST_RECALL, CAUTION * cut_off.expected_missed, self._exposure
            )
            return cut_off.saved_cost * math.exp(self._exposure - exposure)

        shares = [most_missed / 2**halvings for halvings in range(TRIED_CUT_OFFS)]
        cut_offs = (self._counts.cut_off(self._costs, x, is_for_new_images=False) for x in shares)
        return max(cut_offs, key=saving)

    def _next_exposure(self, expected_missed: float) -> float:
        """Plan for the flipping pairs that the sample is likely to meet. Infinity means to run all."""
        least = self._exposure + LEAST_EXPOSURE
        for met in itertools.count():
            exposure = max(self._evidence.exposure_for(LEAST_RECALL, met), least)
            if exposure > MOST_EXPOSURE:
                break
            if expected_missed * (exposure - self._exposure) < met + 1:
                return exposure
        return math.inf

    def _count(self, step: Step, levels: Array, limits: Array) -> None:
        """Take in what a step ran and found. Its pairs at or past the limits were only sampled."""
        pairs = step.pairs(self._channels)
        places, channels, flips = step.flipped.T
        has_flipped = np.zeros_like(pairs)
        has_flipped[places, channels] = True
        of_pairs = functools.partial(self._counts.of, self._layers, levels)
        run = of_pairs(pairs)
        self._counts.left -= run
        self._counts.run += run
        self._counts.flipped += of_pairs(has_flipped)
        self._left.write(step.rows.tolist(), np.where(pairs, WAS_RUN, levels))

        is_sampled = levels[places, channels] >= limits[self._layers[channels]]
        exposures = np.full(len(flips), self._exposure)
        if is_sampled.any():
            exposures[is_sampled] = self._clocks(step.rows.tolist())[places, channels][is_sampled]
        self._evidence.add(flips, exposures, levels[places, channels] >= FIRST_SAFE, is_sampled)

    def _after_saved(
        self, number: int, rows: list[int], count: Callable[[Step], None]
    ) -> list[int]:
        """Count a round's saved steps, and give the rows that they do not cover."""
        done = set()
        for step in self._saved.pop(number, []):
            count(step)
            done.update(step.rows.tolist())
        return [row for row in rows if row not in done]

    def _batches(self, rows: list[int], share: float) -> Iterator[list[int]]:
        cost = share * sweep_cost(self._model.layers)
        most = remote.batch_size(self._model, self._inputs, cost, RISK_BYTES * self._channels)
        size = math.ceil(len(rows) / math.ceil(len(rows) / most)) if rows else 1
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _calls(self, call: Callable[[Job], Done], jobs: Iterable[Job]) -> Iterator[Done]:
        with contextlib.closing(overlapped(self._model.transport, call, jobs)) as calls:
            yield from calls

    def _clocks(self, rows: list[int]) -> Array:
        return np.stack([clocks(self._seed, row, self._channels) for row in rows])

    def _flipped(self, batch: remote.SweptBatch) -> Array:
        """List the pairs that flipped, as `Step.flipped` does."""
        tensors = [layer.tensor for layer in self._model.layers]
        starts = dict(zip(tensors, np.cumsum(self._widths) - self._widths, strict=True))
        cells = [
            flips["image"].astype(np.int64) * self._channels + starts[tensor] + flips["channel"]
            for tensor, flips in batch.flips
        ]
        distinct, counts = np.unique(np.concatenate(cells), return_counts=True)
        return np.stack([*np.divmod(distinct, self._channels), counts], axis=1)


def _growing_parts(rows: list[int]) -> Iterator[list[int]]:
    """Split off the calibration images, and then each time as many as have gone before."""
    start = 0
    while start < len(rows):
        stop = max(2 * start, CALIBRATION_IMAGES)
        yield rows[start:stop]
        start = stop


def _packed(pairs: Array) -> Array:
    return np.packbits(pairs, axis=1)
