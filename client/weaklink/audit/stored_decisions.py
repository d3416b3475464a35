"""How a record keeps the decisions of a detector, a segmenter or a multi-label model."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.decisions import Decisions, TaskName

BOX_COLUMNS = ("left", "top", "right", "bottom")
# A segmenter's map is kept at this many points on each side.
MAP_SIDE = 64
TYPE = pa.struct(
    [
        ("classes", pa.list_(pa.int32())),
        ("scores", pa.list_(pa.float32())),
        ("boxes", pa.list_(pa.float32())),
        ("map", pa.binary()),
    ]
)


def to_row(found: Decisions, with_map: bool) -> dict[str, Any]:
    """One image's, as TYPE. Only a detector's scores are kept."""
    packed = None
    if with_map and found.pixels.size:
        rows, columns = (
            ((np.arange(MAP_SIDE) + 0.5) * x / MAP_SIDE).astype(int) for x in found.pixels.shape
        )
        packed = zlib.compress(found.pixels[rows][:, columns].astype("<i2").tobytes())
    return {
        "classes": found.classes.tolist(),
        "scores": found.scores[: len(found.boxes)].tolist(),
        "boxes": found.boxes.ravel().tolist(),
        "map": packed,
    }


def from_row(row: dict[str, Any]) -> Decisions:
    classes = np.array(row["classes"], int)
    scores = np.array(row["scores"], float)
    if row["map"] is None:
        return Decisions(classes, scores, np.reshape(row["boxes"], (-1, 4)))
    pixels = np.frombuffer(zlib.decompress(row["map"]), "<i2").reshape(MAP_SIDE, MAP_SIDE)
    return Decisions(classes, scores, pixels=pixels)


def case_columns(cases: Array, task: TaskName) -> dict[str, object]:
    """Those of decisions.parquet that come from `tasks.grader.CASE`."""
    columns: dict[str, object] = {
        name: cases[name] for name in ("decision", "target", "label", "prediction")
    }
    for name in ("confidence", "margin", "label_probability"):
        columns[name] = pa.array(cases[name], mask=np.isnan(cases[name]))
    if task == "detect":
        columns |= box_columns(cases["box"])
    if task == "segment":
        columns["iou"] = cases["intersection"] / cases["union"]
    return columns


def box_columns(boxes: Array) -> dict[str, object]:
    return dict(zip(BOX_COLUMNS, np.ascontiguousarray(boxes.T), strict=True))
