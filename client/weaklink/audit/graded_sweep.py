"""Make one call of a sweep, and grade its flips. All that follows is the same for every task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion.flips import channel_starts
from weaklink.audit.pace import Pace
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.setup import Setup
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.remote.shift_levels import shift_roots

# Saved progress holds these, so the fields are fixed.
GRADED_FLIP = np.dtype(
    [
        # The layer is a place among the model's chosen layers, and the row is the data's.
        ("layer", "i4"),
        ("row", "i4"),
        ("channel", "i4"),
        ("decision", "i4"),
        ("label", "i4"),
        ("before", "i4"),
        ("after", "i4"),
        ("cosine", "f8"),
        ("value_ratio", "f8"),
        # The harm is the credit that the image loses, times its weight.
        ("harm", "f8"),
        # A detector's flip has a box, in fractions of the image.
        ("box", "4f4"),
    ]
)


# One call's results are saved as named arrays.
SavedBatch = dict[str, Array]


@dataclass(frozen=True)
class Sweeper:
    """What the sweep and the ranking both work with."""

    setup: Setup
    # Unlike the setup's, this model has the fills that suppressed channels take.
    model: Model
    progress: SavedProgress
    pace: Pace
    reporter: Reporter

    @cached_property
    def channel_costs(self) -> Array:
        """The multiply-adds of one suppression of each channel, layer after layer."""
        layers = self.model.layers
        costs = [float(self.pace.layer_costs[layer.tensor]) for layer in layers]
        return np.repeat(costs, [layer.channels for layer in layers])

    def call(
        self,
        rows: list[int],
        advance: Callable[[float], None] = lambda _: None,
        only: Sequence[Channel] = (),
        pairs: Array | None = None,
    ) -> tuple[SavedBatch, remote.SweptBatch]:
        """Sweeps some images, and returns the graded results beside the service's own.

        "images" has an OUTCOME for each image, and "flips" a GRADED_FLIP for each flip. "shifts"
        sums the roots of each channel's shifts over the images, layer after layer. `pairs` marks
        the [rows, channels] to run, if not all are.
        """
        data = self.setup.data
        costs = self.pace.layer_costs
        regions = data.regions(rows)
        batch = remote.sweep_rows(
            self.model, data.inputs, rows, advance, costs, only, regions, pairs=pairs
        )
        images, flips = self._graded(batch)
        shifts = shift_roots(np.hstack(list(batch.shifts.values()))).sum(axis=0)
        return {"images": images, "flips": flips, "shifts": shifts}, batch

    def _graded(self, batch: remote.SweptBatch) -> tuple[Array, Array]:
        data = self.setup.data
        rows = np.array(batch.rows)
        ungraded = np.concatenate([part for _, part in batch.flips])
        flips = np.zeros(len(ungraded), GRADED_FLIP)
        layers = [self.model.chosen.index(tensor) for tensor, _ in batch.flips]
        flips["layer"] = np.repeat(layers, [len(part) for _, part in batch.flips])
        flips["row"] = rows[ungraded["image"]]
        for name in ("channel", "decision", "before", "after", "cosine", "value_ratio"):
            flips[name] = ungraded[name]

        suppressions = channel_starts(self.model.layers)[flips["layer"]] + flips["channel"]
        graded = data.grader.grade_flips(data, rows, batch.decisions, ungraded, suppressions)
        flips["label"] = graded.labels
        flips["harm"] = graded.harms
        flips["box"] = graded.boxes
        return graded.outcomes, flips
