"""Hold the columns of the user's table that are neither the images nor their labels.

Every cell is kept as text, and a blank one is "". So a table reads the same from any source.
"""

import datetime
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

# Each header has a cell for each image.
Columns = Mapping[str, Sequence[str]]
PLAIN_TYPES = (str, os.PathLike, numbers.Number, np.bool_, datetime.date, datetime.time)


def as_cell(value: Any) -> str:
    """Write a value as a table's cell would hold it. A gap, or anything that is not one value, is ""."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[s]").item()
    if getattr(value, "shape", None) == () and not isinstance(value, np.generic):
        value = np.asarray(value)[()]
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    is_plain = isinstance(value, PLAIN_TYPES)
    # NaN and NaT, which are how a data frame writes a gap, are not equal to themselves.
    return str(value).strip() if is_plain and value == value else ""


def named_columns(columns: Iterable[tuple[str, Sequence[str]]]) -> dict[str, Sequence[str]]:
    """Gather the columns that hold anything. A header that is blank or repeated gets a name of its own."""
    named: dict[str, Sequence[str]] = {}
    for header, cells in columns:
        name = header = header.strip() or "unnamed"
        repeat = 1
        while name in named:
            repeat += 1
            name = f"{header} ({repeat})"
        if any(cells):
            named[name] = cells
    return named


def from_records(records: Sequence[Mapping[Any, Any]]) -> dict[str, Sequence[str]]:
    """Turn a mapping for each image into columns. A key that an image lacks leaves its cell blank."""
    keys = dict.fromkeys(key for record in records for key in record)
    return named_columns(
        (str(key), [as_cell(record.get(key)) for record in records]) for key in keys
    )


def frame_columns(frame: Any) -> dict[str, list[Any]] | None:
    """Give the columns of a table of pandas, Polars or Arrow. Anything else gives None."""
    if isinstance(frame, pa.Table):
        return dict(frame.to_pydict())
    if not (hasattr(frame, "columns") and hasattr(frame, "dtypes")):
        return None
    # pandas may keep the names of the files in its index.
    if hasattr(frame, "reset_index") and frame.index.dtype.kind not in "iu":
        frame = frame.reset_index()
    return {str(name): list(frame[name]) for name in frame.columns}


def gathered(columns: Columns, rows_by_image: Sequence[Sequence[int]]) -> Columns:
    """Give each image the cells of its rows. A cell is blank if it has none, or if they disagree."""

    def cell(cells: Sequence[str], rows: Sequence[int]) -> str:
        if len(rows) == 1:
            return cells[rows[0]]
        values = {cells[row] for row in rows} - {""}
        return values.pop() if len(values) == 1 else ""

    return {name: [cell(cells, rows) for rows in rows_by_image] for name, cells in columns.items()}


def stacked(first: Columns, first_rows: int, second: Columns, second_rows: int) -> Columns:
    """Put one table below another. A column that only one has is blank in the other."""
    return {
        name: [*first.get(name, [""] * first_rows), *second.get(name, [""] * second_rows)]
        for name in {**first, **second}
    }
