"""Slice a detector's objects, or a segmenter's regions, by their size."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.misses.sizes import SIDES, SIZES, object_areas, sizes_of
from weaklink.audit.slices.candidates import FEWEST_IMAGES, Candidate

# Regions are parted at these shares of the image.
REGION_SHARES = (0.001, 0.01, 0.1)
REGION_SIZES = ("tiny", "small", "medium", "large")


def size_candidates(clean: CleanRun, rows: Array, targets: Array) -> list[Candidate]:
    """Takes the CASEs that are targets, and the row of each. Other tasks' targets have no size."""
    if clean.task.decides_boxes:
        sizes = sizes_of(object_areas(clean.data, rows, targets))
        bounds = {float(side**2): f"{side} x {side}" for side in SIDES}
        return list(_by_size(rows, sizes, SIZES, bounds, "objects", "pixels"))
    if clean.task.decides_pixels:
        labelled = targets["union"] + targets["intersection"] - targets["area"]
        sizes = np.digitize(labelled, REGION_SHARES)
        bounds = {share: f"{100 * share:g}%" for share in REGION_SHARES}
        return list(_by_size(rows, sizes, REGION_SIZES, bounds, "regions", "of the image"))
    return []


def _by_size(
    rows: Array, sizes: Array, names: Sequence[str], bounds: dict[float, str], noun: str, unit: str
) -> Iterator[Candidate]:
    """`sizes` has each target's index into `names`. `bounds` words the sizes at which names change."""
    for index, (low, high) in enumerate(itertools.pairwise([None, *bounds, None])):
        is_member = sizes == index
        if min(len(np.unique(rows[side])) for side in (is_member, ~is_member)) < FEWEST_IMAGES:
            continue
        span = " to ".join(bounds[bound] for bound in (low, high) if bound)
        span = f"{'under ' if low is None else 'from ' if high is None else ''}{span}"
        yield Candidate(
            kind="size",
            by="size",
            name=f"{names[index]} {noun}",
            bounds=f"{span} {unit}",
            members=np.flatnonzero(is_member),
            priority=1.0,
            value=names[index],
            low=low,
            high=high,
        )
