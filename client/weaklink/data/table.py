"""A CSV file of paths and labels, as spreadsheets and scripts save it."""

import os
import re
from pathlib import Path

from PIL import Image

from weaklink.data.dataset import Dataset
from weaklink.data.folders import image_id
from weaklink.data.text import SEPARATORS, folded, read_rows, read_text, whole_number
from weaklink.errors import InputError, listed

# In order of preference.
LABEL_HEADERS = (
    "label", "labels", "class", "class name", "classname", "label name", "category", "target",
    "class id", "classid", "label id", "class index", "y", "ground truth", "true label",
)  # fmt: skip
Row = tuple[int, list[str]]


def read_table(path: Path) -> Dataset:
    text, root = read_text(path), path.parent
    # The right separator is the one that leaves a path in a cell of its own, beside another.
    tables = [read_rows(text, separator) for separator in f"{SEPARATORS} "]
    rows = max(tables, key=lambda rows: _fit(rows[:50], root))
    starts = (i for i, (_, row) in enumerate(rows) if _path_column(row, root) is not None)
    if (start := next(starts, None)) is None:
        raise InputError(
            f"No row of {path} has the path of an image beside a label. Write rows such as "
            "cats/1.jpg,cat with paths relative to the file's own folder."
        )
    where = _path_column(rows[start][1], root)
    assert where is not None
    header = rows[start - 1][1] if start else []
    body = [(line, row) for line, row in rows[start:] if row != header]
    column = _label_column(path, header, body, where)

    found: dict[Path, tuple[int, str]] = {}
    for line, row in body:
        if len(row) <= max(where, column) or not (row[where] and row[column]):
            raise InputError(
                f"Line {line} of {path} lacks a path or a label. Fill it in or remove it."
            )
        if any(row[max(len(header), len(body[0][1])) :]):
            raise InputError(
                f"Line {line} of {path} has extra cells. Quote a label that holds a separator."
            )
        file, number = _file(root, row[where]), whole_number(row[column])
        label = row[column] if number is None else str(number)
        first, other = found.setdefault(file, (line, label))
        if first != line:
            raise InputError(
                f"Lines {first} and {line} of {path} both list {row[where]} (as {other} and as "
                f"{label}). Keep one of them."
            )
    if missing := [f"{image_id(x, root)} (line {found[x][0]})" for x in found if not x.is_file()]:
        raise InputError(
            f"{path} lists images that do not exist: {listed(missing)}. "
            "Paths are relative to the file's own folder, and their letter case matters."
        )
    # Sorted, so that the order of the rows changes nothing.
    files = sorted(found)
    labels = [found[file][1] for file in files]
    return Dataset(
        [image_id(x, root) for x in files], files.__getitem__, labels, sorted(set(labels)), path
    )


def _file(root: Path, cell: str) -> Path:
    return Path(os.path.normpath(root.absolute() / cell.replace("\\", "/")))


def _exists(root: Path, cell: str) -> bool:
    return os.path.isfile(_file(root, cell))  # noqa: PTH113 (Path.is_file raises on a long name)


def _path_column(row: list[str], root: Path) -> int | None:
    """A cell that names an image counts even if the file is missing, so that it is reported."""
    pictures = [
        index
        for index, cell in enumerate(row)
        if re.sub(r".*(?=\.)", "", cell).lower() in Image.registered_extensions()
    ]
    existing = [index for index, cell in enumerate(row) if _exists(root, cell)]
    best = [index for index in pictures if index in existing] or pictures
    return next(iter(best or (existing if len(list(filter(None, row))) > 1 else [])), None)


def _fit(rows: list[Row], root: Path) -> tuple[int, int]:
    full = [row for _, row in rows if len(row) > 1]
    existing = sum(any(_exists(root, cell) for cell in row) for row in full)
    return existing, sum(_path_column(row, root) is not None for row in full)


def _label_column(path: Path, header: list[str], body: list[Row], where: int) -> int:
    names = [folded(name) for name in header]
    filled = sorted({i for _, row in body for i, cell in enumerate(row) if cell} - {where})
    for wanted in LABEL_HEADERS:
        if len(named := [i for i in filled if names[i : i + 1] == [wanted]]) == 1:
            return named[0]
    # A data frame saves its row numbers in a first column with no name.
    others = [i for i in filled if not (i == 0 and names[:1] == [""] and len(filled) > 1)]
    if len(others) == 1:
        return others[0]
    if not others:
        raise InputError(f"{path} has paths but no labels. Add a column named 'label'.")
    raise InputError(
        f"{path} has {len(others)} columns besides the paths, and any could be the labels. "
        "Give it a header row, and name the right column 'label'."
    )
