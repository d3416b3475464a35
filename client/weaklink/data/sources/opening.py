"""Open whatever the user calls their data."""

import os
from pathlib import Path
from typing import Any

from weaklink.data.sources.arrays import from_arrays, from_indexable, read_npz
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.folders import read_folders
from weaklink.data.sources.table import read_table
from weaklink.errors import InputError
from weaklink.progress import Reporter

# A path, a pair (images, labels), or anything with a length whose items are (image, label).
Data = Any
KINDS = "a folder of class folders, a CSV file of paths and labels, or an .npz file"
ROBOFLOW_TABLE = "_classes.csv"


def open_data(data: Data, reporter: Reporter, need_labels: bool = True) -> Dataset:
    if isinstance(data, str | os.PathLike):
        dataset = _open_path(Path(data), reporter, need_labels)
    elif isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], tuple):
        dataset = from_arrays(*data)
    elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        dataset = from_indexable(data)
    else:
        raise InputError(
            f"The data is a {type(data).__name__}. Pass a path, a pair (images, labels), or an "
            "indexable data set; for a data loader, pass its `dataset`."
        )
    if need_labels and dataset.labels is None:
        raise InputError("The images have no labels. Pass a pair (images, labels).")
    return dataset


def _open_path(path: Path, reporter: Reporter, need_labels: bool) -> Dataset:
    if path.is_dir() and (path / ROBOFLOW_TABLE).is_file():
        return read_table(path / ROBOFLOW_TABLE)
    if path.is_dir():
        return read_folders(path, reporter, need_labels)
    if not path.exists():
        raise InputError(f"The data {path} does not exist. Give {KINDS}.")
    if not os.access(path, os.R_OK):
        raise InputError(f"Cannot read {path}: permission denied.")
    if path.suffix.lower() == ".npz":
        return read_npz(path, reporter, need_labels)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_table(path)
    advice = (
        "The model comes first, then the data."
        if path.suffix == ".onnx"
        else "Convert it to one of them."
    )
    raise InputError(f"The data {path} is not {KINDS}. {advice}")
