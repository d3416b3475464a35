"""How a record keeps the decisions of a detector, a segmenter or a multi-label model."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.confusion.pairs import image_keys
from weaklink.decisions import Decisions, TaskName
from weaklink.tasks import TASKS
from weaklink.tasks.cases import (
    BOX_COLUMNS,
    DETECTION,
    LABEL_BOX_COLUMNS,
    MAP_IOUS,
    NUMBER_COLUMNS,
    REGION_COLUMNS,
    Graded,
    joined,
    new_cases,
)
from weaklink.tasks.grader import places_of_each

# A detection's flags are kept as the bits of a number. The lowest bit is for an IoU of 0.5.
IOU_BITS = 1 << np.arange(len(MAP_IOUS), dtype=np.int16)
FLAG_COLUMNS = {"hits": "is_hit", "ignored": "is_ignored"}
# A segmenter's map is kept at this many points on each side.
MAP_SIDE = 64
# With no labels, images.parquet keeps each image's decisions in a column of this type.
TYPE = pa.struct(
    [
        ("classes", pa.list_(pa.int32())),
        ("scores", pa.list_(pa.float32())),
        ("boxes", pa.list_(pa.float32())),
        ("map", pa.binary()),
    ]
)


def to_row(decisions: Decisions, with_map: bool) -> dict[str, Any]:
    """Packs one image's decisions as TYPE. Only a detector's scores are kept."""
    packed = None
    if with_map and decisions.pixels.size:
        centres = (np.arange(MAP_SIDE) + 0.5) / MAP_SIDE
        rows, columns = ((centres * side).astype(int) for side in decisions.pixels.shape)
        packed = zlib.compress(decisions.pixels[rows][:, columns].astype("<i2").tobytes())
    return {
        "classes": decisions.classes.tolist(),
        "scores": decisions.scores[: len(decisions.boxes)].tolist(),
        "boxes": decisions.boxes.ravel().tolist(),
        "map": packed,
    }


def from_row(row: dict[str, Any]) -> Decisions:
    """Unpacks what `to_row` made."""
    classes = np.array(row["classes"], int)
    scores = np.array(row["scores"], float)
    if row["map"] is None:
        return Decisions(classes, scores, np.reshape(row["boxes"], (-1, 4)))
    pixels = np.frombuffer(zlib.decompress(row["map"]), "<i2").reshape(MAP_SIDE, MAP_SIDE)
    return Decisions(classes, scores, pixels=pixels)


def decision_table(
    images: pa.Table, graded: Sequence[Graded], task: TaskName, as_shipped: bool
) -> pa.Table:
    """Builds rows of decisions.parquet. `images` has a row for each graded image."""
    owners, cases = joined([image.cases for image in graded])
    values = {name: cases[name] for name in cases.dtype.names or ()}
    values |= zip(BOX_COLUMNS, cases["box"].T, strict=True)
    values |= zip(LABEL_BOX_COLUMNS, cases["label_box"].T, strict=True)
    values["iou"] = cases["intersection"] / np.where(cases["union"], cases["union"], np.nan)
    columns = {"image": images["image"].take(owners)}
    for name in TASKS[task].case_columns:
        columns[name] = pa.array(values[name], mask=np.isnan(values[name]))
    columns["as_shipped"] = np.full(len(cases), as_shipped)
    return pa.table(columns | {name: images[name].take(owners) for name in ("split", "hash")})


def detection_table(images: pa.Table, graded: Sequence[Graded], as_shipped: bool) -> pa.Table:
    """Builds rows of detections.parquet. `images` has a row for each graded image."""
    owners, detections = joined([image.detections for image in graded])
    columns = {name: images[name].take(owners) for name in ("image", "split")}
    columns |= {name: detections[name] for name in ("class", "score")}
    columns |= {name: detections[flags] @ IOU_BITS for name, flags in FLAG_COLUMNS.items()}
    return pa.table({**columns, "as_shipped": np.full(len(detections), as_shipped)})


def read_graded(
    images: pa.Table, decisions: pa.Table, detections: pa.Table | None, as_shipped: bool
) -> list[Graded]:
    """Reads back the grading of these images, as far as a task's measure needs it."""
    cases = new_cases(len(decisions))
    for name in {*NUMBER_COLUMNS, *REGION_COLUMNS}.intersection(decisions.column_names):
        cases[name] = decisions[name].to_numpy()
    cases_by_image = [cases[rows] for rows in _rows_by_image(decisions, images, as_shipped)]
    if detections is None:
        return list(map(Graded, cases_by_image))

    objects = np.empty(len(detections), DETECTION)
    for name in ("class", "score"):
        objects[name] = detections[name].to_numpy()
    for name, flags in FLAG_COLUMNS.items():
        objects[flags] = detections[name].to_numpy()[:, None] & IOU_BITS
    objects_by_image = [objects[rows] for rows in _rows_by_image(detections, images, as_shipped)]
    return list(map(Graded, cases_by_image, objects_by_image))


def _rows_by_image(table: pa.Table, images: pa.Table, as_shipped: bool) -> list[Array]:
    """Lists the table's rows for each of these images."""
    places = pc.index_in(image_keys(table), image_keys(images)).fill_null(-1).to_numpy()
    rows = np.flatnonzero((places >= 0) & (table["as_shipped"].to_numpy() == as_shipped))
    return [rows[chosen] for chosen in places_of_each(places[rows], len(images))]
