"""Count how the model's decisions fall on each of the masks' values."""

import contextlib
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.data.masks.conventions import Convention
from weaklink.data.masks.proof import agreeing, best_matching, is_borne_out
from weaklink.data.masks.reader import Masks
from weaklink.data.schema import Preprocessing
from weaklink.errors import NotFiniteError
from weaklink.subject.calibration.candidates import Candidate
from weaklink.subject.calibration.survey import Survey

# Each preprocessing is tried on a few images. The best then gets more, and examples of rare values.
TRIAL_IMAGES = 8
SAMPLED_IMAGES = 24
MOST_EXAMPLES = 24


def overlap_table(data: Survey, masks: Masks, ways: Sequence[Convention]) -> Array:
    """Count a sample's pixels by the masks' value and the model's class: [values, classes]."""
    rows = np.random.default_rng(0).permutation(len(masks.hashes))[:SAMPLED_IMAGES].tolist()
    preprocessing, table = _likeliest_preprocessing(data, masks, ways, rows[:TRIAL_IMAGES])
    table += _counted(data, masks, preprocessing, rows[TRIAL_IMAGES:])
    unseen = (value for value, counts in zip(masks.values, table, strict=True) if not counts.any())
    examples = sorted({masks.examples[x] for x in unseen if x in masks.examples} - set(rows))
    return table + _counted(data, masks, preprocessing, examples[:MOST_EXAMPLES])


def _likeliest_preprocessing(
    data: Survey, masks: Masks, ways: Sequence[Convention], rows: list[int]
) -> tuple[Preprocessing | None, Array]:
    """Find the preprocessing whose decisions follow the masks best, and give its table too.

    It serves only to see what the values mean. The labels then settle the preprocessing in full.
    """
    tables: dict[Preprocessing | None, Array] = {}
    for colours in data.colours:
        preprocessing = Candidate(*colours, data.geometries[0]).preprocessing
        # Values far out of range can overflow. That only rules this one out, unless it is the last.
        is_last_hope = not tables and colours is data.colours[-1]
        with contextlib.nullcontext() if is_last_hope else contextlib.suppress(NotFiniteError):
            tables[preprocessing] = table = _counted(data, masks, preprocessing, rows)
            if any(is_borne_out(table, way) for way in ways):
                return preprocessing, table

    def merit(table: Array) -> tuple[float, int]:
        overlap = sum(iou for _, iou in best_matching(table).values())
        agreements = (agreeing(table, way).sum() for way in ways)
        return round(overlap, 2), max(agreements, default=0)

    return max(tables.items(), key=lambda item: merit(item[1]))


def _counted(
    data: Survey, masks: Masks, preprocessing: Preprocessing | None, rows: list[int]
) -> Array:
    info = data.model.info
    table = np.zeros((len(masks.values) + 1, info.any_classes), np.int64)
    if rows:
        inputs = data.reader.inputs(preprocessing).subset(rows)
        for row, decisions in zip(rows, data.model.decide(inputs), strict=True):
            places = masks.fitted(row, data.reader.input_format.size, preprocessing, info.map_size)
            pairs = places.astype(np.int64) * info.any_classes + decisions.pixels
            table += np.bincount(pairs.reshape(-1), minlength=table.size).reshape(table.shape)
    return table[: masks.padding]
