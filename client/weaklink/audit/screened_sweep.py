"""Screen an audit's images, going on from what its folder holds, and say what may have been missed.

`screen/` chooses the suppressions. Any that was run before is answered from the saved flips. So the
screen of a resumed audit starts again from the top at little cost, and its bound is that of one run.
"""

import contextlib
import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.flips import channel_starts
from weaklink.audit.graded_sweep import Sweeper
from weaklink.audit.report.figures import SHOWN_CHANNELS
from weaklink.audit.saved_sweep import SavedSweep, Sweep
from weaklink.audit.schema import Screening
from weaklink.audit.screen.bound import ALPHA
from weaklink.audit.screen.rounds import Coverage, Screen
from weaklink.audit.screen.steps import Step
from weaklink.audit.sweep import Call, run_left
from weaklink.layers import channel_numbers
from weaklink.progress import Stopwatch
from weaklink.remote.sweep_calls import FLIP_COLUMNS
from weaklink.statistics import harm_weights
from weaklink.wording import counted

# A *look* is the step in which the screen first saw some images.
LOOK = "look"
# The leading channels are run on every image, as far as this share of an exact sweep's cost allows,
# or else this many multiply-adds. The worst one always is.
LEADERS_SHARE = 0.02
CHEAP_LEADERS = 1e11
# Under a time budget, the screen takes on more images only if there is time for this share more.
LEAST_GROWTH = 0.1


class ScreenedSweep:
    """It runs once, on the wanted rows that were not swept whole."""

    def __init__(self, sweeper: Sweeper, saved: SavedSweep, wanted: Array, seed: int) -> None:
        self._sweeper = sweeper
        self._saved = saved
        self._seed = seed
        self._wanted = wanted
        self._rows = wanted[~saved.is_whole(wanted)]
        self._starts = channel_starts(sweeper.model.layers)
        # The calls that have ended and are not saved yet, by their first row.
        self._unsaved: dict[int, Call] = {}
        # The looks so far cover this many of the first rows.
        self._looked = 0
        self._why_no_gradients = ""

    def run(self) -> Sweep:
        """Screens all the rows or, under a time budget, more and more of them while there is time.

        The first rows are few enough to be swept in full in the time, as they may have to be.
        """
        looks = list(self._saved_looks())
        if self._looked:
            seen = f"{self._looked:,} of {len(self._rows):,}"
            self._sweeper.reporter.say(f"Resuming: the screen has seen {seen} images.")
        more = self._affordable_images() or int(not self._looked)
        while True:
            started = time.monotonic()
            swept = self._bounded_sweep(self._rows[: self._looked + more], looks)
            if more and (screen := swept.effort.screen):
                image_seconds = (time.monotonic() - started) / more
                self._sweeper.pace.timed_screen(image_seconds, screen.share_of_cost)
            more = min(self._affordable_images(), self._looked)
            left = len(self._rows) - self._looked
            if not more or more < min(LEAST_GROWTH * self._looked, left):
                break
            looks = list(self._saved_looks())
        return swept

    def _bounded_sweep(self, screened_rows: Array, looks: list[Step]) -> Sweep:
        """Screens the first rows, and joins them with all that are complete."""
        coverage = self._screen(screened_rows, looks)
        wanted = self._wanted
        rows = wanted[np.isin(wanted, screened_rows) | self._saved.is_complete(wanted)]
        swept, leaders = self._with_exact_leaders(rows)
        screening = self._screening(rows, swept, coverage, leaders)
        return replace(swept, effort=swept.effort.model_copy(update={"screen": screening}))

    def _affordable_images(self) -> int:
        left = len(self._rows) - self._looked
        self._sweeper.pace.screened(len(self._wanted) - left, left)
        return self._sweeper.pace.affordable_images()

    def _saved_looks(self) -> Iterator[Step]:
        """Yields the looks that cover the first rows with no gap, and discards the others."""
        progress = self._sweeper.progress
        by_name = progress.saved(LOOK)
        self._looked = 0
        while (name := f"{LOOK}-{self._looked}") in by_name:
            look = Step.from_arrays(by_name[name])
            rows = self._rows[self._looked : self._looked + len(look.rows)]
            if not np.array_equal(look.rows, rows):
                break
            if (look.pairs(self._saved.channels) & self._saved.left(rows.tolist())).any():
                break  # The part with its flips was damaged.
            del by_name[name]
            self._count(look)
            yield look
        for name in by_name:
            progress.discard(name)

    def _count(self, look: Step) -> None:
        self._looked += len(look.rows)
        if look.why_no_gradients and not self._why_no_gradients:
            self._why_no_gradients = look.why_no_gradients
            self._sweeper.reporter.note(
                f"The screen has no gradients to go by. {look.why_no_gradients} It goes by how far "
                "each channel's values move, which saves less. Where that is no guide, it will "
                "sweep in full."
            )

    def _screen(self, rows: Array, looks: list[Step]) -> Coverage:
        sweeper = self._sweeper
        reporter = sweeper.reporter
        inputs = sweeper.setup.data.inputs
        screen = Screen(sweeper.model, inputs, rows.tolist(), self._seed, self._sweep_pairs)
        clock = Stopwatch()

        def save(step: Step) -> None:
            if call := self._unsaved.pop(int(step.rows[0]), None):
                call.save(sweeper, self._saved, clock.lap("call"))

        title = f"Screening {self._saved.channels:,} channels on {counted(len(rows), 'image')}"
        with contextlib.closing(screen.run(looks)) as steps:
            with reporter.task(title, len(rows) - self._looked) as advance:
                while self._looked < len(rows):
                    look, _ = next(steps)
                    save(look)
                    sweeper.progress.save(f"{LOOK}-{self._looked}", look.arrays())
                    self._count(look)
                    advance(len(look.rows))
            with reporter.task(
                "Sampling what the screen left out, to bound its misses", None
            ) as tick:
                for step, _ in steps:
                    save(step)
                    tick(1)
        return screen.coverage

    def _sweep_pairs(self, rows: list[int], pairs: Array) -> remote.SweptBatch:
        """Runs the marked [rows, channels] that are new, and adds the saved flips of the others.

        Of those flips, only the image and the channel are given. Their shifts are NaN.
        """
        new = pairs & self._saved.left(rows)
        batch = remote.SweptBatch(rows, [], [], {}, "", [], 0, 0, 0)
        shifts = np.zeros(pairs.shape, np.float32)
        if new.any():
            graded, batch = self._sweeper.call(rows, pairs=new)
            self._unsaved[rows[0]] = Call(graded, batch, new)
            shifts = np.hstack([batch.shifts[layer.tensor] for layer in self._sweeper.model.layers])
        shifts[pairs & ~new] = np.nan

        flipping = [self._saved.flipping_channels(row) for row in rows]
        known = np.zeros(sum(map(len, flipping)), FLIP_COLUMNS)
        known["image"] = np.repeat(np.arange(len(rows)), list(map(len, flipping)))
        known["channel"] = np.concatenate(flipping)
        known = known[pairs[known["image"], known["channel"]]]
        flips = list(batch.flips)
        by_layer = {}
        spans = itertools.pairwise(self._starts)
        for layer, (start, stop) in zip(self._sweeper.model.layers, spans, strict=True):
            in_layer = known[(known["channel"] >= start) & (known["channel"] < stop)]
            in_layer["channel"] -= start
            flips.append((layer.tensor, in_layer))
            by_layer[layer.tensor] = shifts[:, start:stop]
        return replace(batch, flips=flips, shifts=by_layer)

    def _with_exact_leaders(self, rows: Array) -> tuple[Sweep, Array]:
        """Runs the leading channels on every row, until those that then lead have been. Gives them too."""
        sweeper = self._sweeper
        costs = sweeper.channel_costs
        allowed = max(LEADERS_SHARE * costs.sum(), CHEAP_LEADERS / len(rows))
        while True:
            swept = self._saved.assembled(rows)
            leaders = self._leaders(swept)
            leaders = leaders[: max(np.count_nonzero(np.cumsum(costs[leaders]) <= allowed), 1)]
            todo = [row for row in rows.tolist() if self._saved.left([row])[0, leaders].any()]
            if not todo:
                return swept, leaders
            size = remote.batch_size(sweeper.model, sweeper.setup.data.inputs, costs[leaders].sum())
            batches = (todo[start : start + size] for start in range(0, len(todo), size))
            is_leader = np.isin(np.arange(len(costs)), leaders)
            with sweeper.reporter.task(
                "Measuring the leading channels exactly", len(todo)
            ) as advance:
                for images in run_left(sweeper, self._saved, batches, lambda _: None, is_leader):
                    advance(images)

    def _leaders(self, swept: Sweep) -> Array:
        """Numbers the channels with the largest drops, the worst first."""
        setup = self._sweeper.setup
        layers = self._sweeper.model.layers
        strata = setup.data.strata[swept.images["row"]]
        weights = harm_weights(strata, setup.sweepable_sizes, swept.images["weight"])
        first = tables.channel_table(swept.flips, layers, weights)[:SHOWN_CHANNELS]
        numbers = channel_numbers(layers)
        return np.array([numbers[channel] for channel in tables.drops(first)])

    def _screening(
        self, rows: Array, swept: Sweep, coverage: Coverage, leaders: Array
    ) -> Screening:
        """The flips of whole batches and of the leaders count as found. Neither adds to those missed."""
        costs = self._sweeper.channel_costs
        left = self._saved.images_left(rows) / len(rows)
        missed = coverage.most_missed if left.any() else 0
        channels = list(channel_numbers(self._sweeper.model.layers))
        return Screening(
            share_run=1 - left.mean(),
            share_of_cost=1 - np.average(left, weights=costs),
            confidence=1 - ALPHA,
            recall_bound=len(swept.flips) / (len(swept.flips) + missed) if missed else 1,
            missed_bound=missed,
            exact_channels=[channels[number] for number in leaders],
        )
