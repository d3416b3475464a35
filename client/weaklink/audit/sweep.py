"""Sweep the images that are not done yet, saving each call's results as it ends."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weaklink.audit.outcomes import outcomes
from weaklink.audit.pace import Pace
from weaklink.audit.rerun import drop_stale_batches
from weaklink.audit.setup import Setup
from weaklink.confusion.flips import Flips
from weaklink.model import Model, Swept
from weaklink.progress import Reporter
from weaklink.record.run import Run
from weaklink.record.schema import Effort
from weaklink.transport.base import overlapped
from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb

PREFIX = "sweep"
FLIP = np.dtype(
    [
        ("layer", np.int32),
        ("row", np.int32),
        ("channel", np.int32),
        ("after", np.int32),
        ("cosine", np.float64),
        ("value_ratio", np.float64),
    ]
)


@dataclass(frozen=True)
class Sweep:
    # An OUTCOME per swept image, by row.
    images: Array
    flips: Flips
    effort: Effort


def sweep(
    setup: Setup, model: Model, wanted: Array, run: Run, pace: Pace, reporter: Reporter
) -> Sweep:
    drop_stale_batches(run, PREFIX, setup)
    parts = list(run.saved(PREFIX).values())
    done = np.concatenate([np.empty(0, int), *(part["images"]["row"] for part in parts)])
    todo = wanted[~np.isin(wanted, done)]
    if len(todo) < len(wanted):
        reporter.say(
            f"Resuming: {len(wanted) - len(todo)} of {len(wanted)} images are already swept."
        )
    inputs = setup.data.inputs
    usual = model.batch_size(inputs, pace.image_cost)
    most = model.batch_size(inputs)

    def batches() -> Iterator[Array]:
        start = 0
        while start < len(todo) and (size := pace.next_size(usual, most)):
            yield todo[start : start + size]
            start += size

    channels = sum(layer.channels for layer in model.layers)
    name = f"Sweeping {channels:,} channels on {len(todo):,} images"
    with reporter.task(name, len(todo) * pace.image_cost) as advance:

        def work(rows: Array) -> tuple[Array, Swept]:
            shown = 0

            def watch(flips: list[pb.Flips]) -> None:
                nonlocal shown
                cost = sum(found.settled * pace.layer_costs[found.layer] for found in flips)
                advance(cost - shown)
                shown = cost

            return rows, model.sweep_batch(inputs, rows.tolist(), watch)

        mark = time.monotonic()
        with contextlib.closing(overlapped(model.transport, work, batches())) as results:
            for rows, swept in results:
                seconds = time.monotonic() - mark
                mark = time.monotonic()
                parts.append(_part(setup, rows, swept, seconds))
                run.save(f"{PREFIX}-{rows[0]}", parts[-1])
                pace.finished(len(rows))
    return _assemble(parts, wanted, setup.data.labels)


def _part(setup: Setup, rows: Array, swept: Swept, seconds: float) -> dict[str, Array]:
    model = setup.model
    method = swept.method
    tables = []
    for found in swept.flips:
        table = np.empty(len(found.images), FLIP)
        table["layer"] = model.chosen.index(found.layer)
        table["row"] = rows[list(found.images)]
        table["channel"] = found.channels
        table["after"] = found.after
        table["cosine"] = found.cosines
        table["value_ratio"] = found.value_ratios
        tables.append(table)
    effort = Effort(
        seconds=seconds, paths=[method.path], notes=list(method.notes), skipped=method.skipped,
        near_ties=method.near_ties, multiply_adds=method.multiply_adds,
    )  # fmt: skip
    return {
        "images": outcomes(rows, swept.scores, setup.data.labels, model.description.probabilities),
        "flips": np.concatenate(tables),
        "hashes": np.array([setup.data.hashes[row] for row in rows]),
        "effort": np.array(effort.model_dump_json()),
    }


def _assemble(parts: list[dict[str, Array]], wanted: Array, labels: Array) -> Sweep:
    """Sorted, so that neither batching nor resuming shows in the record."""
    images, found = (np.concatenate([part[key] for part in parts]) for key in ("images", "flips"))
    images = np.sort(images[np.isin(images["row"], wanted)], order="row")
    found = found[np.isin(found["row"], wanted)]
    found = found[np.lexsort((found["row"], found["channel"], found["layer"]))]
    image = np.searchsorted(images["row"], found["row"])
    flips = Flips(
        found["layer"], image, found["channel"], labels[found["row"]], images["prediction"][image],
        found["after"], found["cosine"], found["value_ratio"],
    )  # fmt: skip
    efforts = [Effort.model_validate_json(part["effort"].item()).model_dump() for part in parts]
    totals = {
        key: sorted({x for effort in efforts for x in effort[key]})
        if isinstance(value, list)
        else sum(effort[key] for effort in efforts)
        for key, value in efforts[0].items()
    }
    return Sweep(images, flips, Effort.model_validate(totals))
