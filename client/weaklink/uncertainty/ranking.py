"""Run each image many times with dropout, and rank the images by the variance of the result."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.page.thumbnails import heat, picture
from weaklink.records.commit import Commit
from weaklink.statistics import auroc
from weaklink.subject.prepared import NO_LABEL, Prepared
from weaklink.subject.subject import Subject
from weaklink.uncertainty.record import MAPS

# The picture of a map shows this variance at full brightness.
FULL_SCALE = 0.25


def rank_images(
    subject: Subject,
    data: Prepared,
    factors: dict[str, Array],
    commit: Commit | None,
    advance: Callable[[int], None],
) -> tuple[pa.Table, dict[str, Array]]:
    """Return a table of the images, the most uncertain first, and their maps by name.

    Only a model that decides each pixel has maps. They can be large, so if there is
    a commit, each is written as it arrives and is not returned.
    """
    rows = []
    maps = {}
    for row, perturbed in enumerate(remote.perturb(subject.model, data.inputs, factors)):
        name = data.dataset.ids[row]
        cells: dict[str, object] = {
            "image": name,
            "uncertainty": float(perturbed.variance.mean()),
            "baseline": float(1 - perturbed.confidence.mean()),
        }
        if not subject.task.decides_pixels:
            cells |= _class_cells(data, row, perturbed.prediction.item())
        elif commit:
            cells["map"] = _write_map(commit, data, row, perturbed.variance)
        else:
            maps[name] = perturbed.variance
        rows.append(cells)
        advance(1)
    return pa.Table.from_pylist(rows).sort_by([("uncertainty", "descending")]), maps


def error_auroc(ranking: pa.Table, column: str) -> float | None:
    """Measure how well a column tells the wrong images from the right ones, if there are both."""
    if "label" not in ranking.column_names or ranking["label"].null_count:
        return None
    is_wrong = ranking["label"].to_numpy() != ranking["prediction"].to_numpy()
    if is_wrong.all() or not is_wrong.any():
        return None
    return auroc(is_wrong, ranking[column].to_numpy())


def _class_cells(data: Prepared, row: int, prediction: int) -> dict[str, object]:
    label = None if data.labels[row] == NO_LABEL else int(data.labels[row])
    return {
        "prediction": prediction,
        "label": label,
        "prediction_name": data.names[prediction],
        "label_name": None if label is None else data.names[label],
    }


def _write_map(commit: Commit, data: Prepared, row: int, variance: Array) -> str:
    """Write one image's map as numbers and as a picture, and return the picture's name."""
    with commit.file(f"{MAPS}/{row}.npy") as file:
        np.save(file, variance)
    name = f"{MAPS}/{row}.png"
    with commit.file(name) as file:
        heat(picture(data, row), variance / FULL_SCALE, max(variance.shape)).save(file, "PNG")
    return name
