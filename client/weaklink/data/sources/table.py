"""Read a CSV file of images and labels, as spreadsheets, scripts, Kaggle and Roboflow save it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from weaklink.data.sources.arrays import from_arrays
from weaklink.data.sources.columns import as_cell, gathered, named_columns
from weaklink.data.sources.dataset import Dataset, named_tags
from weaklink.data.sources.folders import MASK_FOLDER, MASK_SUFFIX, MASK_WORD, image_id
from weaklink.data.sources.listed_images import ImageFinder, has_image_suffix, shareable_ids
from weaklink.data.text import SEPARATORS, folded, read_rows, read_text, whole_number
from weaklink.errors import InputError
from weaklink.wording import listed

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
# The column of labels has the first of these headers that occurs.
LABEL_HEADERS = (
    "label", "labels", "class", "class name", "classname", "label name", "category", "target",
    "class id", "classid", "label id", "class index", "y", "ground truth", "true label",
    "tags", "finding labels",
)  # fmt: skip
# A column with such a header is likely to name the images.
NAME_HEADER = re.compile(
    r"((image|img|file|photo|picture) ?){1,2}(id|name|path|index)?|id( code)?|name|path"
)
PIXEL_HEADER = re.compile(r"pixel ?\d+|\d+x\d+")
FEWEST_PIXEL_COLUMNS = 16
# pandas and spreadsheets write these for 1 and 0.
TRUTH_VALUES = {"true": 1, "false": 0}
EXAMINED_ROWS = 50
# A row is its line number and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Labels:
    by_row: list[list[str]]
    names: list[str]
    # These columns hold them.
    columns: list[int]


@dataclass(frozen=True)
class Table:
    path: Path
    # This is empty if the table has no header.
    header: list[str]
    body: list[Row]

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for _, row in self.body]

    def columns(self, wanted: Iterable[int]) -> dict[str, Sequence[str]]:
        return named_columns((self.name(column), self.cells(column)) for column in wanted)

    def require_no_extra_cells(self, width: int) -> None:
        for line, row in self.body:
            if any(row[width:]):
                raise InputError(
                    f"Line {line} of {self.path} has extra cells. Quote a cell that holds a separator."
                )

    def incomplete(self, line: int) -> str:
        return f"Line {line} of {self.path} lacks a path or a label. Fill it in or remove it."

    @cached_property
    def filled_columns(self) -> list[int]:
        """List the columns that hold anything, but for a data frame's unnamed row numbers."""
        filled = sorted({i for _, row in self.body for i, cell in enumerate(row) if cell})
        numbered = self.header[:1] == [""] and len(filled) > 2
        return filled[1:] if numbered and filled[0] == 0 else filled


def read_table(path: Path, root: Path | None = None) -> Dataset:
    """Read a table whose paths start from `root`, or else from the table's own folder."""
    text = read_text(path)
    first_line = [folded(name.strip('"')) for name in text.partition("\n")[0].split(",")]
    if sum(map(bool, map(PIXEL_HEADER.fullmatch, first_line))) >= FEWEST_PIXEL_COLUMNS:
        return _pixel_table(path, text)
    finder = ImageFinder(path, root)
    root = root or path.parent
    table = _parse(path, text, finder)
    path_columns = _path_columns(table, finder)
    where = _image_column(table, path_columns, finder)
    labels = _labels(table, [x for x in table.filled_columns if x not in path_columns])
    cells = table.cells(where)
    if "" in cells:
        raise InputError(table.incomplete(table.body[cells.index("")][0]))
    table.require_no_extra_cells(max(len(table.header), len(table.body[0][1])))
    listed_files = finder.files(cells)
    by_file = _rows_by_file(table, listed_files, root)
    # Sorted, so that the order of the rows changes nothing.
    files = sorted(by_file)
    rows_by_image = [by_file[file] for file in files]
    others = table.columns(x for x in table.filled_columns if x not in (where, *labels.columns))
    dataset = Dataset(
        ids=shareable_ids(files, root, cells),
        item=files.__getitem__,
        labels=None,
        label_names=labels.names,
        path=path if root == path.parent else root,
        full_ids=[image_id(file, root) for file in files],
        columns=gathered(others, rows_by_image),
    )
    tags = [[tag for row in rows for tag in labels.by_row[row]] for rows in rows_by_image]
    if objection := _objection(table, listed_files, cells, labels.by_row):
        objection += _one_hot_advice(table, labels)
        return replace(dataset, annotations=named_tags(tags, labels.names, objection))
    return replace(dataset, labels=[label for (label,) in tags])


def _parse(path: Path, text: str, finder: ImageFinder) -> Table:
    """Find the table's separator and its header, and tell `finder` whether it must search."""

    def names_an_image(row: list[str]) -> bool:
        # A cell that names an image counts even if the file is missing, so that it is reported.
        return any(map(has_image_suffix, row)) or (len(row) > 1 and any(map(finder.exists, row)))

    def fit(rows: list[Row]) -> tuple[int, int]:
        # The right separator leaves a path in a cell of its own, beside another.
        full = [row for _, row in rows[:EXAMINED_ROWS] if len(row) > 1]
        return sum(any(map(finder.exists, row)) for row in full), sum(map(names_an_image, full))

    readings = [read_rows(text, separator) for separator in f"{SEPARATORS} "]
    finder.searching = not max(map(fit, readings))[0]
    rows = max(readings, key=fit)
    finder.searching &= fit(rows)[0] > 0
    start = next((at for at, (_, row) in enumerate(rows) if names_an_image(row)), None)
    if start is None:
        raise InputError(
            f"No row of {path} has the path of an image beside a label. Write rows such as "
            "cats/1.jpg,cat with paths relative to the file's own folder."
        )
    # Rows whose images are missing may come first, and are no header.
    while finder.searching and start and _is_like(rows[start - 1][1], rows[start][1]):
        start -= 1
    header = rows[start - 1][1] if start else []
    return Table(path, header, [(line, row) for line, row in rows[start:] if row != header])


def _is_like(row: list[str], other: list[str]) -> bool:
    """Tell whether two rows have digits in the same cells."""
    digits = [[any(map(str.isdigit, cell)) for cell in cells] for cells in (row, other)]
    return any(digits[0]) and digits[0] == digits[1]


def _path_columns(table: Table, finder: ImageFinder) -> list[int]:
    counts = {}
    for column in table.filled_columns:
        cells = set(table.cells(column)[:EXAMINED_ROWS])
        pictures = sum(map(has_image_suffix, cells))
        is_label = finder.searching and folded(table.name(column)) in LABEL_HEADERS
        counts[column] = max(pictures, 0 if is_label else sum(map(finder.exists, cells)))
    columns = [column for column, count in counts.items() if 2 * count > max(counts.values())]
    if not any(NAME_HEADER.fullmatch(folded(table.name(column))) for column in columns):
        return columns

    def is_other_number(column: int) -> bool:
        # Images may be numbered, and so may a site or an age.
        are_numbers = all(map(str.isdecimal, filter(None, table.cells(column))))
        return are_numbers and not NAME_HEADER.fullmatch(folded(table.name(column)))

    return [column for column in columns if not is_other_number(column)]


def _image_column(table: Table, columns: list[int], finder: ImageFinder) -> int:
    def sample(column: int) -> list[str]:
        return table.cells(column)[:EXAMINED_ROWS]

    def holds_masks(column: int) -> bool:
        first = Path(sample(column)[0].replace("\\", "/"))
        by_name = MASK_SUFFIX.search(first.stem) or MASK_FOLDER.fullmatch(first.parent.name)
        return bool(by_name or re.search(rf"\b{MASK_WORD}\b", folded(table.name(column))))

    if not columns:
        raise InputError(f"No column of {table.path} names images. Name the one that does 'image'.")
    columns = [x for x in columns if any(map(finder.exists, sample(x)))] or columns
    columns = [x for x in columns if not holds_masks(x)] or columns
    if len(columns) > 1 and len({tuple(finder.files(sample(x))) for x in columns}) > 1:
        names = listed(repr(table.name(x) or sample(x)[0]) for x in columns)
        raise InputError(
            f"{table.path} has {len(columns)} columns of paths ({names}), and either could be the "
            "model's images. Keep only the right one."
        )
    return columns[0]


def _labels(table: Table, columns: list[int]) -> Labels:
    """Find the labels among these columns, and read them."""
    names = [folded(table.name(column)) for column in columns]
    if {"xmin", "ymin", "xmax", "ymax"} <= set(names):
        raise InputError(
            f"{table.path} lists boxes. Give a detector's labels as YOLO text files, or as COCO JSON."
        )
    # Beside an x, a y is a position.
    headers = [header for header in LABEL_HEADERS if header != "y" or "x" not in names]
    named = [columns[names.index(x)] for x in headers if names.count(x) == 1]
    flags = _flag_columns(table, columns)
    may_be_one_hot = len(flags) > 1 and (not named or (named[0] in flags and len(flags) > 2))
    if may_be_one_hot and (one_hot := _one_hot(table, flags, may_be_other=bool(named))):
        _refuse_spoilt_flags(table, [x for x in columns if x not in flags])
        return one_hot
    if not columns:
        raise InputError(f"{table.path} has paths but no labels. Add a column named 'label'.")
    if not named and len(columns) > 1:
        first = "To choose," if table.header else "Give it a header row, and"
        raise InputError(
            f"{table.path} has {len(columns)} columns besides the paths, and any could be the "
            f"labels. {first} name the right column 'label'."
        )
    column = named[0] if named else columns[0]
    cells = table.cells(column)
    labels = [cell if (number := whole_number(cell)) is None else str(number) for cell in cells]
    by_row = [[label] if label else [] for label in labels]
    return Labels(by_row, sorted(set(labels) - {""}), [column])


def _flag(cell: str) -> int | None:
    return TRUTH_VALUES.get(cell.lower(), whole_number(cell or "0"))


def _flag_columns(table: Table, columns: list[int]) -> list[int]:
    """Find the columns of 0 and 1, or of True and False.

    Beside columns of digits, one of True and False says something else, such as the split.
    """
    flags = [
        x
        for x in columns
        if table.name(x) and all(_flag(cell) in (0, 1) for cell in set(table.cells(x)))
    ]
    in_digits = [x for x in flags if TRUTH_VALUES.keys().isdisjoint(map(str.lower, table.cells(x)))]
    return in_digits if len(in_digits) > 1 else flags


def _refuse_spoilt_flags(table: Table, others: list[int]) -> None:
    """Stop if a few odd cells would make a class's column pass for a column of notes."""
    for column in others:
        cells = table.cells(column)
        odd = [at for at, cell in enumerate(cells) if _flag(cell) is None]
        if odd and sum(cell != "" and _flag(cell) in (0, 1) for cell in cells) >= len(odd):
            raise InputError(
                f"Line {table.body[odd[0]][0]} of {table.path} has {cells[odd[0]]!r} in the column "
                f"{table.name(column)!r}, which is otherwise 0 or 1. Write one of those."
            )


def _one_hot(table: Table, columns: list[int], may_be_other: bool) -> Labels | None:
    """Read the labels from a column of 0 and 1 for each class.

    `may_be_other` says that one column is named as labels are. Then each row must mark one class.
    """
    flags = np.array([[_flag(cell) for cell in table.cells(x)] for x in columns]).T
    counts = flags.sum(axis=1)
    if may_be_other and (counts != 1).any():
        return None
    names = [table.name(column) for column in columns]
    labels = [[names[column] for column in np.flatnonzero(row)] for row in flags]
    # Roboflow adds this column, and it is no class of the model.
    if "Unlabeled" in names and (counts > 1).any():
        labels = [[label for label in row if label != "Unlabeled"] for row in labels]
    used = [name for name in names if name != "Unlabeled" or [name] in labels]
    return Labels(labels, used, columns)


def _one_hot_advice(table: Table, labels: Labels) -> str:
    """Say what to do if a column of 0 and 1 was taken for a class, and is a fact such as "night"."""
    if len(labels.columns) == 1:
        return ""
    names = listed(repr(table.name(column)) for column in labels.columns)
    return (
        f" Each column of 0 and 1 was taken for a class ({names}). If one is not, write it as yes "
        "and no. If another column has the labels, name it 'label'."
    )


def _objection(table: Table, files: list[Path], cells: list[str], labels: list[list[str]]) -> str:
    """Say why the table does not give each image one class. The text is empty if it does."""
    known = {label for row in labels for label in row}
    first_lines: dict[Path, tuple[int, str]] = {}
    for (line, _), file, cell, row in zip(table.body, files, cells, labels, strict=True):
        if not row:
            return table.incomplete(line)
        if len(row) > 1:
            return f"{table.path} is multi-label: line {line} marks {len(row)} classes."
        # A space may be part of a name, as in "hot dog" beside "hot" and "dog".
        tags = [tag.strip(" '\"") for tag in re.split(r"[|;,]", row[0].strip("[]"))]
        if len(tags) > 1 and known.issuperset(tags):
            return f"{table.path} is multi-label: line {line} lists {row[0]!r}."
        first, other = first_lines.setdefault(file, (line, row[0]))
        if first != line:
            return (
                f"Lines {first} and {line} of {table.path} both list {cell} (as {other} and as "
                f"{row[0]}). Keep one of them."
            )
    return ""


def _rows_by_file(table: Table, files: list[Path], root: Path) -> dict[Path, list[int]]:
    """Gather the places of each file's rows in the body, and stop if a file does not exist."""
    by_file: dict[Path, list[int]] = {}
    for place, file in enumerate(files):
        by_file.setdefault(file, []).append(place)
    lines = {file: table.body[places[0]][0] for file, places in by_file.items()}
    if missing := [f"{image_id(x, root)} (line {lines[x]})" for x in by_file if not x.is_file()]:
        start = "the file's own folder" if root == table.path.parent else root
        raise InputError(
            f"{table.path} lists images that do not exist: {listed(missing)}. "
            f"Paths are relative to {start}, and their letter case matters."
        )
    return by_file


def _pixel_table(path: Path, text: str) -> Dataset:
    """Read a table that has a row for each image, and a column for each pixel."""
    try:
        table = pyarrow.csv.read_csv(pa.py_buffer(text.encode()))
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} cannot be read: {str(error)[:200]}. Mend that row.") from None
    names = {folded(name): name for name in table.column_names}
    label = next((names[name] for name in LABEL_HEADERS if name in names), None)
    if label is None:
        raise InputError(f"{path} has pixels but no labels. Add a column named 'label'.")
    pixels = np.stack([table[names[x]].to_numpy() for x in names if PIXEL_HEADER.fullmatch(x)], 1)
    others = [name for x, name in names.items() if name != label and not PIXEL_HEADER.fullmatch(x)]
    columns = named_columns((name, list(map(as_cell, table[name]))) for name in others)
    return replace(from_arrays(pixels, table[label].to_numpy(), path), columns=columns)
