"""All the suppressions that the runs in an audit's folder have made so far, with their results.

A *whole batch* has every suppression of its images. A *part* has only those that it marks. No
suppression is held twice, so a screen and a later exact run add up to the exact sweep.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.confusion.flips import Flips, channel_starts
from weaklink.audit.graded_sweep import GRADED_FLIP, SavedBatch
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import Effort
from weaklink.audit.setup import Setup
from weaklink.progress import Reporter
from weaklink.records.upgrade import upgraded_batch

WHOLE = "sweep"
PART = "part"


@dataclass(frozen=True)
class Sweep:
    """The results of the whole sweep."""

    # Each swept image has an OUTCOME, in the order of the rows.
    images: Array
    flips: Flips
    # A detector's flips have boxes: [flips, 4].
    boxes: Array
    # These say how far each channel moved the decisions, as `Sweeper.call` sums them. A suppression
    # that a screen left out adds nothing.
    shifts: Array
    # The number of suppressions that were run.
    suppressions: int
    effort: Effort


class SavedSweep:
    """Reads what earlier runs saved, and saves more. Channels are numbered layer after layer."""

    def __init__(self, progress: SavedProgress, setup: Setup) -> None:
        self._progress = progress
        self._starts = channel_starts(setup.model.layers)
        self.channels = int(self._starts[-1])
        self._batches: list[SavedBatch] = []
        self._whole_rows: set[int] = set()
        # For each other row: the channels that were run, eight to a byte, and the channel of each flip.
        self._packed_runs: dict[int, Array] = {}
        self._flipping: dict[int, list[int]] = defaultdict(list)

        def predict(rows: Array) -> Array:
            return CleanRun(setup.model, setup.data, Reporter()).of(rows)

        for name, saved in progress.saved(WHOLE).items():
            if batch := upgraded_batch(saved, predict, GRADED_FLIP):
                self._hold(batch)
            else:
                progress.discard(name)
        parts = progress.saved(PART)
        self._next_part = max((int(name.partition("-")[2] or 0) for name in parts), default=0) + 1
        for name, part in parts.items():
            # A version that knows of no parts sweeps their images whole.
            if self._whole_rows.isdisjoint(part["images"]["row"].tolist()):
                self._hold(part)
            else:
                progress.discard(name)

    def add(self, batch: SavedBatch, pairs: Array | None = None) -> None:
        """Saves a whole batch or, given the [images, channels] that it ran, a part."""
        if pairs is None:
            name = f"{WHOLE}-{batch['images']['row'][0]}"
        else:
            name = f"{PART}-{self._next_part}"
            self._next_part += 1
            batch = batch | {"packed_pairs": np.packbits(pairs, axis=1)}
        self._progress.save(name, batch)
        self._hold(batch)

    def _hold(self, batch: SavedBatch) -> None:
        rows = batch["images"]["row"].tolist()
        self._batches.append(batch)
        if "packed_pairs" not in batch:
            self._whole_rows.update(rows)
            return
        for row, packed in zip(rows, batch.pop("packed_pairs"), strict=True):
            self._packed_runs[row] = packed | self._packed_runs.get(row, 0)
        flips = batch["flips"]
        channels = self._starts[flips["layer"]] + flips["channel"]
        for row, channel in zip(flips["row"].tolist(), channels.tolist(), strict=True):
            self._flipping[row].append(channel)

    def is_whole(self, rows: Array) -> Array:
        """Flags the rows that are in a whole batch."""
        return np.isin(rows, list(self._whole_rows))

    def is_untouched(self, rows: Array) -> Array:
        """Flags the rows on which nothing has been run."""
        return ~np.isin(rows, [*self._whole_rows, *self._packed_runs])

    def _was_run(self, row: int) -> Array:
        if row in self._packed_runs:
            return np.unpackbits(self._packed_runs[row], count=self.channels).view(bool)
        return np.full(self.channels, row in self._whole_rows)

    def left(self, rows: Iterable[int]) -> Array:
        """Marks the suppressions of some rows that have not been run: [rows, channels]."""
        return ~np.stack([self._was_run(row) for row in rows])

    def images_left(self, rows: Array) -> Array:
        """Counts, for each channel, the rows on which it has not been run."""
        counts = np.full(self.channels, np.count_nonzero(self.is_untouched(rows)))
        for row in self._packed_runs.keys() & rows.tolist():
            counts += ~self._was_run(row)
        return counts

    def is_complete(self, rows: Array) -> Array:
        """Flags the rows on which every suppression has been run."""
        completed = [row for row in self._packed_runs if self._was_run(row).all()]
        return np.isin(rows, [*self._whole_rows, *completed])

    def flipping_channels(self, row: int) -> Array:
        """Gives the channel of each flip that the parts hold of a row."""
        return np.array(self._flipping.get(row, ()), int)

    def assembled(self, rows: Array) -> Sweep:
        """Joins the batches and sorts them, so that neither batching nor resuming shows in the record."""
        batches = self._batches
        images = np.concatenate([batch["images"] for batch in batches])
        images = images[np.unique(images["row"], return_index=True)[1]]
        images = images[np.isin(images["row"], rows)]
        table = np.concatenate([batch["flips"] for batch in batches])
        table = table[np.isin(table["row"], rows)]
        keys = [table[name] for name in ("after", "decision", "row", "channel", "layer")]
        table = table[np.lexsort(keys)]
        places = np.searchsorted(images["row"], table["row"])
        flips = Flips.from_columns(table, table["layer"], places)
        shifts = np.zeros(self.channels)
        for batch in batches:
            if np.isin(batch["images"]["row"], rows).any():
                shifts += batch["shifts"]
        suppressions = len(images) * self.channels - int(self.images_left(images["row"]).sum())
        efforts = [Effort.model_validate_json(batch["effort"].item()) for batch in batches]
        return Sweep(images, flips, table["box"], shifts, suppressions, _total(efforts))


def _total(efforts: list[Effort]) -> Effort:
    return Effort(
        seconds=sum(effort.seconds for effort in efforts),
        paths=sorted({path for effort in efforts for path in effort.paths}),
        notes=sorted({note for effort in efforts for note in effort.notes}),
        skipped=sum(effort.skipped for effort in efforts),
        near_ties=sum(effort.near_ties for effort in efforts),
        multiply_adds=sum(effort.multiply_adds for effort in efforts),
    )
