"""How a record keeps the decisions of a detector, a segmenter or a multi-label model."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.decisions import Decisions, TaskName
from weaklink.tasks.grader import DETECTION, MAP_IOUS, Graded, joined, new_cases

BOX_COLUMNS = ("left", "top", "right", "bottom")
LABEL_BOX_COLUMNS = tuple(f"label_{name}" for name in BOX_COLUMNS)
NUMBER_COLUMNS = ("decision", "target", "label", "prediction")
REGION_COLUMNS = ("area", "intersection", "union")
# A detection's flags are kept as the bits of a number. The lowest bit is for an IoU of 0.5.
IOU_BITS = 1 << np.arange(len(MAP_IOUS), dtype=np.int16)
FLAG_COLUMNS = {"hits": "is_hit", "ignored": "is_ignored"}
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


def decision_table(
    images: pa.Table, graded: Sequence[Graded], task: TaskName, as_shipped: bool
) -> pa.Table:
    """Rows of decisions.parquet. `images` has a row for each graded image."""
    owners, cases = joined([image.cases for image in graded])
    columns: dict[str, object] = {name: cases[name] for name in NUMBER_COLUMNS}
    for name in ("confidence", "margin", "label_probability"):
        columns[name] = _or_null(cases[name])
    if task == "detect":
        columns |= box_columns(cases["box"])
        columns |= dict(zip(LABEL_BOX_COLUMNS, map(_or_null, cases["label_box"].T), strict=True))
    if task == "segment":
        columns["iou"] = cases["intersection"] / cases["union"]
        columns |= {name: cases[name] for name in REGION_COLUMNS}
    columns["as_shipped"] = np.full(len(cases), as_shipped)
    own = images.select(["image", "split", "hash"]).take(owners)
    return pa.table({"image": own["image"], **columns, "split": own["split"], "hash": own["hash"]})


def detection_table(images: pa.Table, graded: Sequence[Graded], as_shipped: bool) -> pa.Table:
    """Rows of detections.parquet. `images` has a row for each graded image."""
    owners, detections = joined([image.detections for image in graded])
    columns = {name: images[name].take(owners) for name in ("image", "split")}
    columns |= {name: detections[name] for name in ("class", "score")}
    columns |= {name: detections[flags] @ IOU_BITS for name, flags in FLAG_COLUMNS.items()}
    return pa.table({**columns, "as_shipped": np.full(len(detections), as_shipped)})


def read_graded(
    images: pa.Table, decisions: pa.Table, detections: pa.Table | None, as_shipped: bool
) -> list[Graded]:
    """Each of these images as it was graded, as far as a task's measure needs it."""
    decisions, starts = _by_image(decisions, images, as_shipped)
    cases = new_cases(len(decisions))
    for name in {*NUMBER_COLUMNS, *REGION_COLUMNS}.intersection(decisions.column_names):
        cases[name] = decisions[name].to_numpy()
    own_cases = np.split(cases, starts)
    if detections is None:
        return [Graded(own) for own in own_cases]

    detections, starts = _by_image(detections, images, as_shipped)
    found = np.empty(len(detections), DETECTION)
    for name in ("class", "score"):
        found[name] = detections[name].to_numpy()
    for name, flags in FLAG_COLUMNS.items():
        found[flags] = detections[name].to_numpy()[:, None] & IOU_BITS
    return list(map(Graded, own_cases, np.split(found, starts)))


def _by_image(table: pa.Table, images: pa.Table, as_shipped: bool) -> tuple[pa.Table, Array]:
    """The rows of these images, in their order; and where each image's start, but for the first."""

    def names(rows: pa.Table) -> pa.ChunkedArray:
        return pc.binary_join_element_wise(rows["split"], rows["image"], "/")

    places = pc.index_in(names(table), names(images)).fill_null(-1).to_numpy()
    rows = np.flatnonzero((places >= 0) & (table["as_shipped"].to_numpy() == as_shipped))
    rows = rows[np.argsort(places[rows], kind="stable")]
    return table.take(rows), np.searchsorted(places[rows], np.arange(1, len(images)))


def _or_null(values: Array) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


def box_columns(boxes: Array) -> dict[str, object]:
    return dict(zip(BOX_COLUMNS, np.ascontiguousarray(boxes.T), strict=True))
