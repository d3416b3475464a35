"""Run the suppressions that are not done yet, saving each call's results as it ends."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.graded_sweep import SavedBatch, Sweeper
from weaklink.audit.saved_sweep import SavedSweep
from weaklink.audit.schema import Effort
from weaklink.progress import Stopwatch
from weaklink.remote.transport import overlapped
from weaklink.wording import counted


@dataclass(frozen=True)
class Call:
    """The results of one call, which are yet to be saved."""

    graded: SavedBatch
    batch: remote.SweptBatch
    # It marks the [images, channels] that were run. It is None if all were.
    pairs: Array | None

    def save(self, sweeper: Sweeper, saved: SavedSweep, seconds: float) -> None:
        batch = self.batch
        effort = Effort(
            seconds=seconds,
            paths=[batch.path],
            notes=batch.notes,
            skipped=batch.skipped,
            near_ties=batch.near_ties,
            multiply_adds=batch.multiply_adds,
        )
        hashes = np.array([sweeper.setup.data.hashes[row] for row in batch.rows])
        about = {"hashes": hashes, "effort": np.array(effort.model_dump_json())}
        saved.add(self.graded | about, self.pairs)


def sweep(sweeper: Sweeper, wanted: Array, saved: SavedSweep) -> None:
    """Runs all that `saved` lacks of the wanted rows, or as many of them as there is time for."""
    model = sweeper.model
    pace = sweeper.pace
    reporter = sweeper.reporter
    inputs = sweeper.setup.data.inputs
    todo = wanted[~saved.is_complete(wanted)]
    left = saved.images_left(todo)
    if len(todo) < len(wanted):
        reporter.say(
            f"Resuming: {len(wanted) - len(todo)} of {len(wanted)} images are already swept."
        )
    if not len(todo):
        return
    if (share_left := left.mean() / len(todo)) < 1:
        reporter.say(f"Completing a screened sweep: {share_left:.0%} of the suppressions are left.")
    usual_size = remote.batch_size(model, inputs, pace.image_cost)
    largest_size = remote.batch_size(model, inputs)

    def batches() -> Iterator[list[int]]:
        start = 0
        while start < len(todo) and (size := pace.next_size(usual_size, largest_size)):
            yield todo[start : start + size].tolist()
            start += size

    likely = min(pace.likely_images(), len(todo))
    about = f"about {likely:,} of " if likely < len(todo) else ""
    title = f"Sweeping {saved.channels:,} channels on {about}{counted(len(todo), 'image')}"
    with reporter.task(title, left @ sweeper.channel_costs * likely / len(todo)) as advance:
        for images in run_left(sweeper, saved, batches(), advance):
            pace.finished(images)


def run_left(
    sweeper: Sweeper,
    saved: SavedSweep,
    batches: Iterable[list[int]],
    advance: Callable[[float], None],
    channels: Array | None = None,
) -> Iterator[int]:
    """Runs and saves what is left of each batch of rows, and yields the number of its images.

    `channels` flags those to run, if not all are.
    """

    def call(rows: list[int]) -> Call:
        left = saved.left(rows) if channels is None else saved.left(rows) & channels
        pairs = None if left.all() else left
        return Call(*sweeper.call(rows, advance, pairs=pairs), pairs)

    clock = Stopwatch()
    with contextlib.closing(overlapped(sweeper.model.transport, call, batches)) as calls:
        for done in calls:
            done.save(sweeper, saved, clock.lap("call"))
            yield len(done.batch.rows)
