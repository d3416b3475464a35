"""Open whatever the user calls their data."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from weaklink.data.sources import coco, yolo
from weaklink.data.sources.arrays import from_arrays, from_frame, from_indexable, read_npz
from weaklink.data.sources.columns import frame_columns
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.folders import read_folders
from weaklink.data.sources.other_formats import unread_labels
from weaklink.data.sources.table import TABLE_SUFFIXES, read_table
from weaklink.data.sources.yolo_yaml import description_in
from weaklink.data.text import YAML_SUFFIXES
from weaklink.errors import InputError
from weaklink.progress import Reporter

# Data is a path, a pair (images, labels), a data frame, or anything indexable that holds images or such pairs.
Data = Any
KINDS = "a folder of images, a CSV file of paths and labels, an .npz, a YOLO data.yaml or a COCO JSON file"
ROBOFLOW_TABLE = "_classes.csv"
NO_LABELS = Path("none")


def open_data(data: Data, reporter: Reporter, prefer_labels: bool = True) -> Dataset:
    """Open the data. Where it could be read with labels or without, `prefer_labels` says which."""
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data), reporter, prefer_labels)
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], tuple):
        return from_arrays(*data)
    if (columns := frame_columns(data)) is not None:
        return from_frame(columns)
    if hasattr(data, "__len__") and hasattr(data, "__getitem__"):
        return from_indexable(data)
    raise InputError(
        f"The data is a {type(data).__name__}. Pass a path, a pair (images, labels), or an "
        "indexable data set; for a data loader, pass its `dataset`."
    )


def open_with_labels(data: Data, labels: Path, reporter: Reporter) -> Dataset:
    """Open the data's images with labels that are kept elsewhere, or with none."""
    if labels == NO_LABELS and not labels.exists():
        return _images_alone(data, reporter)
    if not labels.exists():
        raise InputError(f"--labels {labels} does not exist.")
    suffix = labels.suffix.lower()
    if suffix in TABLE_SUFFIXES and not labels.is_dir():
        if not (isinstance(data, str | os.PathLike) and Path(data).is_dir()):
            raise InputError("With a table as --labels, the data must be the folder of its images.")
        return read_table(labels, Path(data))
    dataset = _images_alone(data, reporter)
    with _naming_unread_labels(labels, instead=True):
        if labels.is_dir() or suffix in YAML_SUFFIXES:
            return yolo.with_labels_from(dataset, labels)
        if suffix == ".json":
            return coco.with_coco_labels(dataset, labels)
        raise InputError(
            f"--labels {labels} is not a folder of YOLO text files, a data.yaml, a COCO JSON file or a CSV file."
        )


def _images_alone(data: Data, reporter: Reporter) -> Dataset:
    dataset = open_data(data, reporter, prefer_labels=False)
    return replace(dataset, labels=None, annotations=None, declared_masks=None, unread_labels="")


@contextlib.contextmanager
def _naming_unread_labels(place: Path, instead: bool = False) -> Iterator[None]:
    """Make an error name labels of another format at `place`, after its own text or `instead`."""
    try:
        yield
    except InputError as error:
        if cause := unread_labels(place):
            raise InputError(cause if instead else f"{error}\n{cause}") from None
        raise


def _open_folder(path: Path, reporter: Reporter, prefer_labels: bool) -> Dataset:
    if (path / ROBOFLOW_TABLE).is_file():
        return read_table(path / ROBOFLOW_TABLE)
    if (path / coco.OWN_FILE).is_file():
        return coco.read_coco(path / coco.OWN_FILE)
    if (description := description_in(path)) and yolo.lists_labelled_images(description):
        return yolo.read_description(description, reporter)
    with _naming_unread_labels(path):
        dataset = read_folders(path, reporter, prefer_labels)
    if dataset.labels is None:
        dataset = yolo.with_own_labels(dataset)
    return replace(dataset, unread_labels=unread_labels(path)) if prefer_labels else dataset


def _open_path(path: Path, reporter: Reporter, prefer_labels: bool) -> Dataset:
    if path.is_dir():
        return _open_folder(path, reporter, prefer_labels)
    if not path.exists():
        raise InputError(f"The data {path} does not exist. Give {KINDS}.")
    if not os.access(path, os.R_OK):
        raise InputError(f"Cannot read {path}: permission denied.")
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, reporter, prefer_labels)
    if suffix in TABLE_SUFFIXES:
        return read_table(path)
    if suffix in YAML_SUFFIXES:
        return yolo.read_description(path, reporter)
    if suffix == ".json":
        with _naming_unread_labels(path, instead=True):
            return coco.read_coco(path)
    if cause := unread_labels(path):
        raise InputError(cause)
    advice = "Convert it to one of them."
    if suffix == ".onnx":
        advice = "The model comes first, then the data."
    raise InputError(f"The data {path} is not {KINDS}. {advice}")
