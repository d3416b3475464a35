"""Sweep the images that are not done yet, saving each call's results as it ends."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.graded_sweep import GRADED_FLIP, grade_batch, total_shifts
from weaklink.audit.pace import Pace
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import Effort
from weaklink.audit.setup import Setup
from weaklink.model import Model
from weaklink.progress import Reporter, Stopwatch
from weaklink.records.upgrade import upgraded_batch
from weaklink.remote.transport import overlapped

PREFIX = "sweep"
# One call's results, as they are saved: "images", "flips", "shifts", "hashes" and "effort".
SavedBatch = dict[str, Array]


@dataclass(frozen=True)
class Sweep:
    # An OUTCOME per swept image, by row.
    images: Array
    flips: Flips
    # A detector's, for each flip.
    boxes: Array
    # For every channel, layer after layer: how far it moved the decisions, by `total_shifts`.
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
    done = np.concatenate([np.empty(0, int), *(batch["images"]["row"] for batch in saved)])
    return np.asarray(wanted[~np.isin(wanted, done)])


def sweep(
    setup: Setup,
    model: Model,
    wanted: Array,
    saved: list[SavedBatch],
    progress: SavedProgress,
    pace: Pace,
    reporter: Reporter,
) -> Sweep:
    """Each new batch is added to `saved`, and to `progress`."""
    todo = unswept(wanted, saved)
    if len(todo) < len(wanted):
        reporter.say(
            f"Resuming: {len(wanted) - len(todo)} of {len(wanted)} images are already swept."
        )
    pace.start_sweep()
    inputs = setup.data.inputs
    usual_size = remote.batch_size(model, inputs, pace.image_cost)
    largest_size = remote.batch_size(model, inputs)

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

        def call(rows: list[int]) -> remote.SweptBatch:
            regions = setup.data.regions(rows)
            return remote.sweep_rows(
                model, inputs, rows, advance, pace.layer_costs, regions=regions
            )

        clock = Stopwatch()
        with contextlib.closing(overlapped(model.transport, call, batches())) as results:
            for batch in results:
                saved.append(_to_save(setup, batch, seconds=clock.lap("call")))
                progress.save(f"{PREFIX}-{batch.rows[0]}", saved[-1])
                pace.finished(len(batch.rows))
    return _assembled(saved, wanted, setup)


def _to_save(setup: Setup, batch: remote.SweptBatch, seconds: float) -> SavedBatch:
    images, flips = grade_batch(setup.model, setup.data, batch)
    effort = Effort(
        seconds=seconds,
        paths=[batch.path],
        notes=batch.notes,
        skipped=batch.skipped,
        near_ties=batch.near_ties,
        multiply_adds=batch.multiply_adds,
    )
    return {
        "images": images,
        "flips": flips,
        "shifts": total_shifts(batch),
        "hashes": np.array([setup.data.hashes[row] for row in batch.rows]),
        "effort": np.array(effort.model_dump_json()),
    }


def _assembled(saved: list[SavedBatch], wanted: Array, setup: Setup) -> Sweep:
    """Sorted, so that neither batching nor resuming shows in the record."""
    images = np.concatenate([batch["images"] for batch in saved])
    images = np.sort(images[np.isin(images["row"], wanted)], order="row")
    table = np.concatenate([batch["flips"] for batch in saved])
    table = table[np.isin(table["row"], wanted)]
    table = table[
        np.lexsort([table[name] for name in ("after", "decision", "row", "channel", "layer")])
    ]
    places = np.searchsorted(images["row"], table["row"])
    flips = Flips(
        layer=table["layer"],
        image=places,
        channel=table["channel"],
        label=table["label"],
        before=table["before"],
        after=table["after"],
        cosine=table["cosine"],
        value_ratio=table["value_ratio"],
        decision=table["decision"],
        harm=table["harm"],
    )
    shifts = np.zeros(sum(layer.channels for layer in setup.model.layers))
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
