"""Grade the results of one call of a sweep. What follows is the same for every task."""

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.confusion.flips import channel_starts
from weaklink.model import Model
from weaklink.remote.shift_levels import shift_roots
from weaklink.subject.prepared import Prepared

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


def grade_batch(model: Model, data: Prepared, batch: remote.SweptBatch) -> tuple[Array, Array]:
    """Returns an OUTCOME for each image, and a GRADED_FLIP for each flip."""
    rows = np.array(batch.rows)
    ungraded = np.concatenate([part for _, part in batch.flips])
    flips = np.zeros(len(ungraded), GRADED_FLIP)
    layers = [model.chosen.index(tensor) for tensor, _ in batch.flips]
    flips["layer"] = np.repeat(layers, [len(part) for _, part in batch.flips])
    flips["row"] = rows[ungraded["image"]]
    for name in ("channel", "decision", "before", "after", "cosine", "value_ratio"):
        flips[name] = ungraded[name]

    suppressions = channel_starts(model.layers)[flips["layer"]] + flips["channel"]
    graded = data.grader.grade_flips(data, rows, batch.decisions, ungraded, suppressions)
    flips["label"] = graded.labels
    flips["harm"] = graded.harms
    flips["box"] = graded.boxes
    return graded.outcomes, flips


def total_shifts(batch: remote.SweptBatch) -> Array:
    """Sums the roots of each channel's shifts over the images: [channels], layer after layer."""
    return np.asarray(shift_roots(np.hstack(list(batch.shifts.values()))).sum(axis=0))
