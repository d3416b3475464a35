"""The size of a labelled object, as COCO gives it."""

from typing import get_args

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.misses.schema import Size
from weaklink.subject.prepared import Prepared
from weaklink.tasks.detect.labels import BoxTruth

SIZES: tuple[Size, ...] = get_args(Size)
# An object is medium from the area of a square with the first side, and large from the second.
SIDES = (32, 96)


def object_areas(data: Prepared, rows: Array, cases: Array) -> Array:
    """Gives each target's area, in pixels of its image as it is stored. `rows` has each case's row."""
    truth = data.truth
    assert isinstance(truth, BoxTruth)
    by_row = {row: truth.areas(row, _image_size(data, row)) for row in np.unique(rows).tolist()}
    targets = zip(rows.tolist(), cases["target"].tolist(), strict=True)
    return np.array([by_row[row][target] for row, target in targets], float)


def sizes_of(areas: Array) -> Array:
    """Gives the index into SIZES of each area."""
    return np.digitize(areas, np.square(SIDES))


def _image_size(data: Prepared, row: int) -> tuple[int, ...]:
    return data.scan.image_sizes[row] if data.preprocessing else data.input_format.size
