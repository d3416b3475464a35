"""Rank the worst single channels, by racing the leading ones over the images that were not swept.

Every measurement is an exact suppression. A channel that leaves the field is only not ranked:
nothing is shown about it. Channels are numbered here layer after layer.
"""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.flips import channel_starts
from weaklink.audit.confusion.weakest_schema import RankedChannel
from weaklink.audit.graded_sweep import SavedBatch, Sweeper
from weaklink.audit.halving import FINALISTS, MOST_IMAGES, by_promise, field_size, is_outclassed
from weaklink.audit.saved_sweep import Sweep
from weaklink.layers import Channel, channel_numbers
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
# Shifts are compared in steps of this fineness. Another sample of images would move them by more.
LEVELS_PER_DOUBLING = 4
# A HARM is what one channel's flips cost one image, in credit times weight.
HARM = np.dtype([("row", np.int32), ("channel", np.int32), ("harm", np.float64)])


class Ranking:
    """What each channel did alone, on as many of the images as it stayed in the field for.

    The *field* is the numbers of the channels that are still being measured.
    """

    def __init__(self, sweeper: Sweeper, swept: Sweep) -> None:
        self._sweeper = sweeper
        self._setup = sweeper.setup
        self._numbers = channel_numbers(sweeper.model.layers)
        self._channels = list(self._numbers)
        self._saved = sweeper.progress.saved(PREFIX)
        # The images are in the order in which they were measured, and each channel saw the first few.
        self._outcomes = swept.images
        self._image_counts = np.full(len(self._channels), len(swept.images))
        self._shifts = swept.shifts.copy()
        flips = swept.flips
        rows = swept.images["row"][flips.image]
        self._harms = self._summed_harms(rows, flips.layer, flips.channel, flips.harm)
        weights = harm_weights(*self._sample(len(swept.images)))
        by_sweep = tables.drops(tables.channel_table(flips, sweeper.model.layers, weights))
        self._field = np.array([self._numbers[channel] for channel in by_sweep])
        # These finalists stopped early, and are ranked by their drops until then.
        self._retired: list[int] = []
        self._left_behind: list[int] = []

    @property
    def order(self) -> list[Channel]:
        """Every channel: the finalists by their drops, and then the last to leave the field."""
        return [self._channels[number] for number in [*self._field, *self._left_behind]]

    @property
    def leaders(self) -> list[RankedChannel]:
        return [self.of(self._channels[number]) for number in self._field[:LISTED]]

    @property
    def outcomes(self) -> Array:
        """The OUTCOME of each image that the finalists were measured on, by row."""
        return np.sort(self._outcomes, order="row")

    def of(self, channel: Channel) -> RankedChannel:
        """Gives a channel's drop, on as many images as it was measured on."""
        number = self._numbers[channel]
        count = self._image_counts[number]
        weights = image_weights(*self._sample(count))
        by_row = self._harm_weights(count)
        harmed = self._harms[self._harms["channel"] == number]
        harms = by_row[harmed["row"]] * harmed["harm"]
        lost = harms[harms > 0].sum()
        gained = -harms[harms < 0].sum()
        drop = round(lost - gained, 9) / count
        if self._setup.data.grader.gives_partial_credit:
            # An image loses a part of its weight, and not all or none. This is a ratio's interval.
            by_image = np.bincount(harmed["row"], harms, len(by_row))[self._outcomes["row"][:count]]
            interval = mean_interval(by_image - drop * (weights - 1), step=by_row.max())
        else:
            shares = min(lost / count, 1), min(gained / count, 1)
            interval = difference_interval(*shares, effective_size(weights))
        return RankedChannel(channel=channel, drop=drop, images=count, interval=interval)

    def race(self) -> None:
        """Doubles the images and narrows the field, until the images or the time run out."""
        rows = self._setup.sweepable[~np.isin(self._setup.sweepable, self._outcomes["row"])]
        rows = rows[: max(MOST_IMAGES - len(self._outcomes), 0)]
        costs = np.array([self._sweeper.pace.layer_costs[tensor] for tensor, _ in self._channels])
        title = "Ranking the leading channels on the other images"
        with self._sweeper.reporter.task(title, len(rows)) as advance:
            while len(rows):
                images = len(self._outcomes)
                field = self._field
                # A field this small goes on whole, so its shifts do not matter.
                is_small = len(field) <= FINALISTS
                levels = np.zeros(len(field)) if is_small else self._shift_levels(field)
                ordered = field[by_promise(levels, self._drops(field), images)]
                size = field_size(costs[ordered], images, min(images, len(rows)))
                field = ordered[:size]
                retiring = self._retiring(field)
                field = field[~np.isin(field, retiring)]
                for batch in self._round(np.sort(field), rows[:images], costs[field].sum()):
                    self._add(batch, field)
                    advance(len(batch["images"]))
                if len(self._outcomes) == images:
                    break  # The time budget is spent.
                self._field = field
                self._retired += retiring
                self._left_behind[:0] = ordered[size:].tolist()
                rows = rows[~np.isin(rows, self._outcomes["row"])]

        drops = self._drops(self._field)
        # Among those that cost nothing, the ones that came nearest to a flip go first.
        levels = np.zeros(len(drops))
        levels[drops == 0] = self._shift_levels(self._field[drops == 0])
        earlier_drops = [self.of(self._channels[number]).drop for number in self._retired]
        drops = np.append(drops, earlier_drops)
        levels = np.pad(levels, (0, len(self._retired)))
        self._field = np.array([*self._field, *self._retired])[np.lexsort((-levels, -drops))]

    def _retiring(self, field: Array) -> list[int]:
        """Lists the finalists that more images would not bring into the lead. A wide field has none."""
        if len(field) > FINALISTS:
            return []
        count = len(self._outcomes)
        by_row = self._harm_weights(count)
        harmed = (self._harms[self._harms["channel"] == number] for number in field)
        harms = np.array([np.bincount(x["row"], x["harm"], len(by_row)) for x in harmed]) * by_row
        return [*map(int, field[is_outclassed(harms[:, self._outcomes["row"]])])]

    def _round(self, field: Array, rows: Array, cost: float) -> Iterator[SavedBatch]:
        """Measures the field on some images, going on from what is saved.

        Each image takes `cost` multiply-adds. A time budget may stop the round short.
        """
        for batch in self._saved.values():
            saved_rows = batch["images"]["row"]
            if np.isin(saved_rows, rows).all() and np.isin(field, batch["field"]).all():
                rows = rows[~np.isin(rows, saved_rows)]
                yield batch

        model = self._sweeper.model
        pace = self._sweeper.pace
        size = remote.batch_size(model, self._setup.data.inputs, cost)
        batches = pace.ranking_batches(rows, size, cost)
        started = time.monotonic()
        done = 0
        calls = overlapped(model.transport, lambda some: self._call(field, some), batches)
        with contextlib.closing(calls):
            for batch in calls:
                self._sweeper.progress.save(f"{PREFIX}-{batch['images']['row'][0]}", batch)
                done += len(batch["images"])
                pace.ranked(done, cost, time.monotonic() - started)
                yield batch

    def _call(self, field: Array, rows: Array) -> SavedBatch:
        only = [self._channels[number] for number in field]
        graded, _ = self._sweeper.call(rows.tolist(), only=only)
        flips = graded["flips"]
        harms = self._summed_harms(flips["row"], flips["layer"], flips["channel"], flips["harm"])
        shifts = graded["shifts"][field]
        return {"images": graded["images"], "field": field, "harms": harms, "shifts": shifts}

    def _add(self, batch: SavedBatch, field: Array) -> None:
        self._outcomes = np.concatenate([self._outcomes, batch["images"]])
        self._image_counts[field] = len(self._outcomes)
        self._shifts[field] += batch["shifts"][np.searchsorted(batch["field"], field)]
        harms = batch["harms"]
        self._harms = np.concatenate([self._harms, harms[np.isin(harms["channel"], field)]])

    def _summed_harms(self, rows: Array, layers: Array, channels: Array, harms: Array) -> Array:
        """Sums the harms of some flips into a HARM for each image and channel."""
        numbers = channel_starts(self._sweeper.model.layers)[layers] + channels
        pairs, which = np.unique(rows.astype(np.int64) << 32 | numbers, return_inverse=True)
        summed = np.empty(len(pairs), HARM)
        summed["row"], summed["channel"] = np.divmod(pairs, 1 << 32)
        summed["harm"] = np.bincount(which, harms, len(pairs))
        return np.asarray(summed[summed["harm"] != 0])

    def _sample(self, count: int) -> tuple[Array, Array, Array]:
        """Describes the first images in the terms that `image_weights` and `harm_weights` take."""
        first = self._outcomes[:count]
        return self._setup.data.strata[first["row"]], self._setup.sweepable_sizes, first["weight"]

    def _harm_weights(self, count: int) -> Array:
        """Gives each row of the data its harm's weight among the first images, or else 0."""
        by_row = np.zeros(len(self._setup.data.dataset))
        by_row[self._outcomes["row"][:count]] = harm_weights(*self._sample(count))
        return by_row

    def _drops(self, field: Array) -> Array:
        """Gives the drops of channels that were measured on every image so far."""
        count = len(self._outcomes)
        harms = self._harm_weights(count)[self._harms["row"]] * self._harms["harm"]
        totals = np.bincount(self._harms["channel"], harms, len(self._channels))
        return np.asarray(totals[field].round(9) / count)

    def _shift_levels(self, field: Array) -> Array:
        """Rounds the mean shifts of channels that were measured on every image so far, into levels."""
        roots = self._shifts[field] / len(self._outcomes)
        if self._sweeper.pace.is_limited:
            # The record depends on the clock in any case, so no time goes to steadying the order.
            return np.asarray(roots)
        inputs = self._setup.data.inputs.subset(np.sort(self._outcomes["row"]).tolist())

        def measure_exactly(channels: list[Channel]) -> Array:
            exact = shift_roots(remote.exact_shifts(self._sweeper.model, inputs, channels))
            return np.asarray(exact.mean(axis=0))

        channels = [self._channels[number] for number in field]
        return shift_levels(channels, roots, measure_exactly, LEVELS_PER_DOUBLING, inputs.count)
