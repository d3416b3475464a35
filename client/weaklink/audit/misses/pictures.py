"""Close-ups of missed objects, at the detail in which the model saw them."""

from typing import Any

import numpy as np
from PIL import Image

from weaklink.audit.report.keys import miss_key
from weaklink.decisions import NOTHING, Decisions
from weaklink.page.overlays import COLOURS, enlarged, with_boxes
from weaklink.page.thumbnails import picture, plain_jpeg
from weaklink.subject.prepared import Prepared
from weaklink.tasks.cases import BOX_COLUMNS, LABEL_BOX_COLUMNS

# The label's box has the first colour, and the model's box the second.
BOX_COLOURS = {0: COLOURS[0], 1: COLOURS[1]}
# A close-up is this many times as wide as its boxes, and has at least this many pixels on a side.
ZOOM = 1.5
LEAST_SIDE = 48


def miss_pictures(
    misses: list[dict[str, Any]], data: Prepared, rows: dict[str, int]
) -> dict[str, bytes]:
    """Makes a JPEG file for each of these rows of misses.parquet. `rows` has each image's by its hash."""
    return {
        miss_key(miss["hash"], miss["target"]): plain_jpeg(
            _close_up(miss, data, rows[miss["hash"]])
        )
        for miss in misses
    }


def _close_up(miss: dict[str, Any], data: Prepared, row: int) -> Image.Image:
    drawn = (
        [LABEL_BOX_COLUMNS] if miss["prediction"] == NOTHING else [LABEL_BOX_COLUMNS, BOX_COLUMNS]
    )
    in_image = np.array([[miss[name] for name in names] for names in drawn]).reshape(-1, 2)
    image = picture(data, row)
    extent = data.extent(row)
    corners = (extent[:2] + in_image * (extent[2:] - extent[:2])) * image.size

    side = max(ZOOM * np.ptp(corners, axis=0).max(), LEAST_SIDE)
    size = np.minimum(round(side), image.size)
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    start = np.clip(centre - size / 2, 0, image.size - size).round().astype(int)
    window = image.crop((*start.tolist(), *(start + size).tolist()))

    boxes = ((corners - start) / size).reshape(-1, 4)
    # The label's box is drawn thick, so that it shows under a box of the model's that fits it.
    marks = Decisions(np.arange(len(boxes)), np.array([1, 0])[: len(boxes)], boxes)
    return with_boxes(enlarged(window), marks, threshold=1, colours=BOX_COLOURS, thin=2)
