"""Sweep the images that are not done yet, saving each call's results as it ends."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.graded_sweep import GRADED_FLIP, SavedBatch, Sweeper
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import Effort
from weaklink.audit.setup import Setup
from weaklink.progress import Reporter, Stopwatch
from weaklink.records.upgrade import upgraded_batch
from weaklink.remote.transport import overlapped

PREFIX = "sweep"


@dataclass(frozen=True)
class Sweep:
    """The results of the whole sweep."""

    # Each swept image has an OUTCOME, in the order of the rows.
    images: Array
    flips: Flips
    # A detector's flips have boxes: [flips, 4].
    boxes: Array
    # These say how far each channel moved the decisions, as `Sweeper.call` sums them.
    shifts: Array
    effort: Effort


def saved_batches(progress: SavedProgress, setup: Setup) -> list[SavedBatch]:
    """Reads the batches that earlier runs saved, and discards any that cannot be trusted."""

    def predict(rows: Array) -> Array:
        return CleanRun(setup.model, setup.data, Reporter()).of(rows)

    batches = []
    for name, saved in progress.saved(PREFIX).items():
        if batch := upgraded_batch(saved, predict, GRADED_FLIP):
            batches.append(batch)
        else:
            progress.discard(name)
    return batches


def unswept(wanted: Array, saved: list[SavedBatch]) -> Array:
    """Returns the wanted rows that no saved batch covers."""
    done = np.concatenate([np.empty(0, int), *(batch["images"]["row"] for batch in saved)])
    return np.asarray(wanted[~np.isin(wanted, done)])


def sweep(sweeper: Sweeper, wanted: Array, saved: list[SavedBatch]) -> Sweep:
    """Sweeps the wanted rows that `saved` lacks, and adds each new batch to that list."""
    model = sweeper.model
    pace = sweeper.pace
    reporter = sweeper.reporter
    data = sweeper.setup.data
    todo = unswept(wanted, saved)
    if len(todo) < len(wanted):
        reporter.say(
            f"Resuming: {len(wanted) - len(todo)} of {len(wanted)} images are already swept."
        )
    pace.start_sweep()
    usual_size = remote.batch_size(model, data.inputs, pace.image_cost)
    largest_size = remote.batch_size(model, data.inputs)

    def batches() -> Iterator[list[int]]:
        start = 0
        while start < len(todo) and (size := pace.next_size(usual_size, largest_size)):
            yield todo[start : start + size].tolist()
            start += size

    channels = sum(layer.channels for layer in model.layers)
    likely = pace.likely_images()
    about = f"about {likely:,} of " if likely < len(todo) else ""
    title = f"Sweeping {channels:,} channels on {about}{len(todo):,} images"
    with reporter.task(title, likely * pace.image_cost) as advance:
        clock = Stopwatch()
        calls = overlapped(model.transport, lambda rows: sweeper.call(rows, advance), batches())
        with contextlib.closing(calls):
            for graded, batch in calls:
                graded["hashes"] = np.array([data.hashes[row] for row in batch.rows])
                graded["effort"] = np.array(_effort(batch, clock.lap("call")).model_dump_json())
                saved.append(graded)
                sweeper.progress.save(f"{PREFIX}-{batch.rows[0]}", graded)
                pace.finished(len(batch.rows))
    return _assembled(saved, wanted, channels)


def _effort(batch: remote.SweptBatch, seconds: float) -> Effort:
    return Effort(
        seconds=seconds,
        paths=[batch.path],
        notes=batch.notes,
        skipped=batch.skipped,
        near_ties=batch.near_ties,
        multiply_adds=batch.multiply_adds,
    )


def _assembled(saved: list[SavedBatch], wanted: Array, channels: int) -> Sweep:
    """Joins the batches and sorts them, so that neither batching nor resuming shows in the record."""
    images = np.concatenate([batch["images"] for batch in saved])
    images = np.sort(images[np.isin(images["row"], wanted)], order="row")
    table = np.concatenate([batch["flips"] for batch in saved])
    table = table[np.isin(table["row"], wanted)]
    keys = [table[name] for name in ("after", "decision", "row", "channel", "layer")]
    table = table[np.lexsort(keys)]
    flips = Flips.from_columns(table, table["layer"], np.searchsorted(images["row"], table["row"]))
    shifts = np.zeros(channels)
    for batch in saved:
        if np.isin(batch["images"]["row"], wanted).any():
            shifts += batch["shifts"]
    efforts = [Effort.model_validate_json(batch["effort"].item()) for batch in saved]
    return Sweep(images, flips, table["box"], shifts, _total(efforts))


def _total(efforts: list[Effort]) -> Effort:
    return Effort(
        seconds=sum(effort.seconds for effort in efforts),
        paths=sorted({path for effort in efforts for path in effort.paths}),
        notes=sorted({note for effort in efforts for note in effort.notes}),
        skipped=sum(effort.skipped for effort in efforts),
        near_ties=sum(effort.near_ties for effort in efforts),
        multiply_adds=sum(effort.multiply_adds for effort in efforts),
    )
