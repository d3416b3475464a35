"""Rank the worst single channels, by racing the leading ones over the images that were not swept.

Every measurement is an exact suppression. A channel that leaves the field is only not ranked:
nothing is shown about it. Channels are numbered here layer after layer.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.flips import channel_starts
from weaklink.audit.confusion.weakest_schema import RankedChannel
from weaklink.audit.graded_sweep import grade_batch, total_shifts
from weaklink.audit.halving import FINALISTS, MOST_IMAGES, by_promise, field_size
from weaklink.audit.pace import Pace
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.setup import Setup
from weaklink.audit.sweep import SavedBatch, Sweep
from weaklink.layers import Channel, Layer, channel_numbers
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.remote.shift_levels import shift_levels, shift_roots
from weaklink.remote.transport import overlapped
from weaklink.statistics import (
    difference_interval,
    effective_size,
    harm_weights,
    image_weights,
    mean_interval,
)

PREFIX = "ranking"
LISTED = 2 * FINALISTS
# The steps in which shifts are compared. Another sample of images would move them by more.
LEVELS_PER_DOUBLING = 4
# What one channel's flips cost one image. For a classifier, 1 is a violation, and -1 a correction.
HARM = np.dtype([("row", np.int32), ("channel", np.int32), ("harm", np.float64)])


@dataclass(frozen=True)
class Ranking:
    # Every channel: those that stayed in the field by their drops, then the last to leave it.
    order: list[Channel]
    # How many stayed.
    finalists: int
    # An OUTCOME for each image that the finalists were measured on, by row.
    outcomes: Array
    tally: "Tally"

    def of(self, channel: Channel) -> RankedChannel:
        """On as many images as the channel was measured on."""
        return self.tally.ranked(channel)

    @property
    def leaders(self) -> list[RankedChannel]:
        return [self.of(channel) for channel in self.order[: min(self.finalists, LISTED)]]


class Tally:
    """What each channel did alone, on as many of the images as it stayed in the field for."""

    def __init__(self, setup: Setup, swept: Sweep) -> None:
        self._setup = setup
        layers = setup.model.layers
        self.numbers = channel_numbers(layers)
        self.channels = list(self.numbers)
        self.outcomes = swept.images
        self._shifts = swept.shifts.copy()
        self._images = np.full(len(self.channels), len(swept.images))
        flips = swept.flips
        self._harms = _harms(
            layers, swept.images["row"][flips.image], flips.layer, flips.channel, flips.harm
        )

    def add(self, batch: SavedBatch, field: Array) -> None:
        self.outcomes = np.concatenate([self.outcomes, batch["images"]])
        self._images[field] = len(self.outcomes)
        self._shifts[field] += batch["shifts"][np.searchsorted(batch["field"], field)]
        harms = batch["harms"]
        self._harms = np.concatenate([self._harms, harms[np.isin(harms["channel"], field)]])

    def _weights(self, images: int) -> tuple[Array, Array]:
        """Of the first images in an accuracy; and by row of the data, of their harms."""
        strata = self._setup.data.strata
        own = self.outcomes[:images]
        sample = strata[own["row"]], self._setup.sweepable_sizes, own["weight"]
        by_row = np.zeros(len(strata))
        by_row[own["row"]] = harm_weights(*sample)
        return image_weights(*sample), by_row

    def drops(self, field: Array) -> Array:
        """Of channels that were measured on every image so far."""
        weights, by_row = self._weights(len(self.outcomes))
        harm = by_row[self._harms["row"]] * self._harms["harm"]
        totals = np.bincount(self._harms["channel"], harm, len(self.channels))
        return np.asarray(totals[field].round(9) / len(weights))

    def shift_levels(self, field: Array, model: Model, pace: Pace) -> Array:
        """Of channels that were measured on every image so far."""
        roots = self._shifts[field] / len(self.outcomes)
        if pace.is_limited:
            # The record depends on the clock in any case, so no time goes to steadying the order.
            return np.asarray(roots)
        inputs = self._setup.data.inputs.subset(np.sort(self.outcomes["row"]).tolist())

        def measure_exactly(channels: list[Channel]) -> Array:
            exact = shift_roots(remote.exact_shifts(model, inputs, channels))
            return np.asarray(exact.mean(axis=0))

        channels = [self.channels[number] for number in field]
        return shift_levels(channels, roots, measure_exactly, LEVELS_PER_DOUBLING)

    def ranked(self, channel: Channel) -> RankedChannel:
        number = self.numbers[channel]
        weights, by_row = self._weights(self._images[number])
        own = self._harms[self._harms["channel"] == number]
        harms = by_row[own["row"]] * own["harm"]
        lost = harms[harms > 0].sum()
        gained = -harms[harms < 0].sum()
        count = len(weights)
        shares = min(lost / count, 1), min(gained / count, 1)
        drop = round(lost - gained, 9) / count
        interval = difference_interval(*shares, effective_size(weights))
        if self._setup.data.grader.gives_partial_credit:
            # An image loses a part of its weight, and not all or none. This is a ratio's interval.
            each = np.bincount(own["row"], harms, len(by_row))[self.outcomes["row"][:count]]
            interval = mean_interval(each - drop * (weights - 1), step=by_row.max())
        return RankedChannel(channel=channel, drop=drop, images=count, interval=interval)


def rank_channels(
    setup: Setup,
    model: Model,
    swept: Sweep,
    progress: SavedProgress,
    pace: Pace,
    reporter: Reporter,
) -> Ranking:
    tally = Tally(setup, swept)
    rows = setup.sweepable[~np.isin(setup.sweepable, swept.images["row"])]
    rows = rows[: max(MOST_IMAGES - len(swept.images), 0)]
    weights = harm_weights(
        setup.data.strata[swept.images["row"]], setup.sweepable_sizes, swept.images["weight"]
    )
    by_sweep = tables.drops(tables.channel_table(swept.flips, model.layers, weights))
    field = np.array([tally.numbers[channel] for channel in by_sweep])
    costs = np.array([pace.layer_costs[tensor] for tensor, _ in tally.channels])
    left_behind: list[int] = []

    with reporter.task("Ranking the leading channels on the other images", len(rows)) as advance:
        rounds = Rounds(setup, model, tally.channels, progress, pace)
        while len(rows):
            images = len(tally.outcomes)
            levels = np.zeros(len(field))
            if len(field) > FINALISTS:  # Otherwise all of them go on.
                levels = tally.shift_levels(field, model, pace)
            ordered = field[by_promise(levels, tally.drops(field), images)]
            size = field_size(costs[ordered], images, min(images, len(rows)))
            for batch in rounds.run(ordered[:size], rows[:images], costs[ordered[:size]].sum()):
                tally.add(batch, ordered[:size])
                advance(len(batch["images"]))
            if len(tally.outcomes) == images:
                break  # The time budget is spent.
            field = ordered[:size]
            left_behind[:0] = ordered[size:].tolist()
            rows = rows[~np.isin(rows, tally.outcomes["row"])]

    drops = tally.drops(field)
    # Among those that cost nothing, the ones that came nearest to a flip go first.
    levels = np.zeros(len(field))
    levels[drops == 0] = tally.shift_levels(field[drops == 0], model, pace)
    finalists = field[np.lexsort((-levels, -drops))].tolist()
    order = [tally.channels[number] for number in finalists + left_behind]
    return Ranking(order, len(finalists), np.sort(tally.outcomes, order="row"), tally)


class Rounds:
    """Measures a field of channels on some images, going on from what is saved."""

    def __init__(
        self,
        setup: Setup,
        model: Model,
        channels: list[Channel],
        progress: SavedProgress,
        pace: Pace,
    ) -> None:
        self._setup = setup
        self._model = model
        self._channels = channels
        self._progress = progress
        self._pace = pace
        self._saved = progress.saved(PREFIX)

    def run(self, field: Array, rows: Array, cost: float) -> Iterator[SavedBatch]:
        """`cost` is that of one image. Under a time budget, it may stop short."""
        field = np.sort(field)
        for batch in self._saved.values():
            own_rows = batch["images"]["row"]
            if np.isin(own_rows, rows).all() and np.isin(field, batch["field"]).all():
                rows = rows[~np.isin(rows, own_rows)]
                yield batch

        size = remote.batch_size(self._model, self._setup.data.inputs, cost)
        batches = self._pace.ranking_batches(rows, size, cost)
        started = time.monotonic()
        done = 0
        calls = overlapped(self._model.transport, lambda x: self._call(field, x), batches)
        with contextlib.closing(calls):
            for batch in calls:
                self._progress.save(f"{PREFIX}-{batch['images']['row'][0]}", batch)
                done += len(batch["images"])
                self._pace.ranked(done, cost, time.monotonic() - started)
                yield batch

    def _call(self, field: Array, rows: Array) -> SavedBatch:
        only = [self._channels[number] for number in field]
        data = self._setup.data
        batch = remote.sweep_rows(
            self._model, data.inputs, rows.tolist(), only=only, regions=data.regions(rows)
        )
        images, flips = grade_batch(self._model, data, batch)
        layers = self._model.layers
        return {
            "images": images,
            "field": field,
            "harms": _harms(layers, flips["row"], flips["layer"], flips["channel"], flips["harm"]),
            "shifts": total_shifts(batch)[field],
        }


def _harms(
    layers: Sequence[Layer], rows: Array, places: Array, channels: Array, harms: Array
) -> Array:
    """The HARMs of some flips, each given by its row, its layer's place, its channel and its own harm."""
    starts = channel_starts(layers)
    pairs, which = np.unique(
        rows.astype(np.int64) << 32 | starts[places] + channels, return_inverse=True
    )
    summed = np.empty(len(pairs), HARM)
    summed["row"], summed["channel"] = np.divmod(pairs, 1 << 32)
    summed["harm"] = np.bincount(which, harms, len(pairs))
    return np.asarray(summed[summed["harm"] != 0])
