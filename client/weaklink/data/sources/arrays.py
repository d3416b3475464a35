"""Read images that are in arrays: an .npz file, or arrays and indexable data sets from Python."""

import mmap
import os
import shutil
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.sources.columns import as_cell, from_records, named_columns
from weaklink.data.sources.dataset import Annotations, Dataset, Item, named_tags
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.records.files import temporary_space

# An .npz names its images and labels by one of these pairs, best first. MedMNIST's is third.
KEYS = (
    ("x", "y"), ("images", "labels"), ("test_images", "test_labels"), ("x_test", "y_test"),
    ("val_images", "val_labels"), ("x_val", "y_val"), ("arr_0", "arr_1"),
)  # fmt: skip
# A mapping or a data frame has its images, and its labels, under the first of these keys that occurs.
IMAGE_KEYS = ("image", "img", "pixel_values", "x", "path", "file", "filename", "file_name")
LABEL_KEYS = ("label", "labels", "target", "y")


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Read an .npy stream's shape, whether it is in Fortran's order, and its type."""
    formats = np.lib.format
    old = formats.read_magic(stream) == (1, 0)
    header = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
    return header(stream)


class SpooledArray:
    """This unpacks an .npy stream to a nameless file, so that only the rows in use take memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        shape, fortran, dtype = _header(stream)
        if dtype.hasobject or len(shape) < 2 or 0 in shape:
            raise ValueError(f"the images are a {dtype} array of shape {list(shape)}")
        with temporary_space("unpack the images"), tempfile.TemporaryFile() as file:
            shutil.copyfileobj(stream, file)
            file.flush()
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        flat = np.frombuffer(self._map, dtype)
        self._array = flat.reshape(shape, order="F" if fortran else "C")

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, row: int) -> Array:
        values: Array = self._array[row].astype(self._array.dtype.newbyteorder("="), order="C")
        self._map.madvise(mmap.MADV_DONTNEED)
        return values


def read_npz(path: Path, reporter: Reporter, prefer_labels: bool) -> Dataset:
    """Read the images of an .npz, with their labels if it has any."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            pairs = [pair for pair in KEYS if members.keys() >= set(pair)]
            # Beside other arrays, the labels may only have a name that is not known here.
            if not pairs and (len(members) == 1 or not prefer_labels):
                pairs = [pair for pair in KEYS if pair[0] in members]
            if not pairs:
                raise InputError(
                    f"{path} holds {', '.join(members) or 'nothing'}. "
                    "Save the images as `x` and their labels, if any, as `y`."
                )
            x, y = pairs[0]
            if len(members) > 2 and x != "x":
                reporter.note(f"Using {x} from {path.name}.")
            with archive.open(members[x]) as stream:
                images = SpooledArray(stream)
            labels = np.lib.format.read_array(archive.open(members[y])) if y in members else None
            columns = named_columns(_other_arrays(archive, members, len(images), reporter))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Save it again with numpy.savez(path, x=x, y=y)."
        ) from None
    return replace(from_arrays(images, labels, path), columns=columns)


def _other_arrays(
    archive: zipfile.ZipFile, members: dict[str, str], images: int, reporter: Reporter
) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and the cells of each further array that has one value for each image."""
    for key, member in members.items():
        if any(key in pair for pair in KEYS) or not member.endswith(".npy"):
            continue
        with archive.open(member) as stream:
            shape, _, dtype = _header(stream)
        if shape not in ((images,), (images, 1)):
            continue
        name = member.removesuffix(".npy")
        if dtype.hasobject:
            reporter.note(
                f"The array {name!r} holds Python objects, which are not safe to load. To use it, "
                "save it with .astype(str)."
            )
            continue
        with archive.open(member) as stream:
            yield name, list(map(as_cell, np.lib.format.read_array(stream).ravel()))


def from_arrays(images: Any, labels: Any, path: Path | None = None, key: Any = None) -> Dataset:
    """Make a data set of anything that can be indexed by row. A `key` picks the image from a row."""
    if not len(images):
        raise InputError("There are no images.")
    # A user's own data set need not be safe on threads.
    lock = threading.Lock()

    def item(row: int) -> Item:
        with lock:
            image = images[row] if key is None else images[row][key]
            if isinstance(image, str | os.PathLike):
                return Path(image)
            return image.copy() if isinstance(image, Image.Image) else np.asarray(image)

    ids = [str(row) for row in range(len(images))]
    values = None if labels is None else _labels(labels, len(ids))
    if isinstance(values, Annotations):
        return Dataset(ids, item, None, path=path, annotations=values)
    return Dataset(ids, item, values, sorted(set(values)) if isinstance(values, list) else (), path)


def from_indexable(source: Any) -> Dataset:
    """Read a data set whose items are images, (image, label) pairs, or mappings that hold both."""
    first = source[0] if len(source) else None
    keys: list[Any] = [0, 1]
    if isinstance(first, Mapping):
        choices = (IMAGE_KEYS, LABEL_KEYS)
        keys = [next((key for key in names if key in first), None) for names in choices]
    elif not isinstance(first, tuple | list):
        return from_arrays(source, None)
    if None in keys or len(first) < 2:
        raise InputError("Each item of a data set must hold an `image` and a `label`.")
    labels = []
    records = []
    for row in range(len(source)):
        entry = source[row]
        labels.append(_plain(entry[keys[1]]))
        if isinstance(entry, Mapping):
            records.append({key: as_cell(entry[key]) for key in entry if key not in keys})
    dataset = replace(from_arrays(source, labels, key=keys[0]), columns=from_records(records))
    names = [str(name) for name in getattr(source, "classes", ())]
    if isinstance(dataset.labels, np.ndarray) and len(names) > dataset.labels.max():
        # torchvision numbers its own list of classes, which need not be the model's.
        return replace(dataset, labels=[names[i] for i in dataset.labels], label_names=names)
    return dataset


def from_frame(columns: Mapping[str, Sequence[Any]]) -> Dataset:
    """Read a data frame's columns, among which are the images, or their paths, and the labels."""
    rows = zip(*columns.values(), strict=True)
    return from_indexable([dict(zip(columns, row, strict=True)) for row in rows])


def _plain(label: Any) -> Any:
    """Turn a label into plain Python values. A mask stays an array."""
    values = np.asarray(label)
    return values if values.ndim > 1 else values.tolist()


def _annotations(given: Any, count: int) -> Annotations | None:
    """Read labels that are masks, or a list of tags for each image. Any others give None."""
    if np.ndim(given[0]) > 1 and np.squeeze(given[0]).ndim == 2:
        return Annotations("masks", [np.squeeze(given[row]) for row in range(count)])
    are_lists = all(isinstance(tags, list | tuple | set) for tags in given)
    if not (are_lists and isinstance(given, list | tuple)):
        return None
    are_names = any(isinstance(tag, str) for tags in given for tag in tags)
    if len({len(tags) for tags in given}) == 1 and not (are_names and len(given[0]) > 1):
        return None
    objection = "The images have lists of labels, so the data is multi-label."
    if are_names:
        names = sorted({str(tag) for tags in given for tag in tags})
        return named_tags((map(str, tags) for tags in given), names, objection)
    classes = {int(tag): str(tag) for tags in given for tag in tags}
    items = [[int(tag) for tag in tags] for tags in given]
    return Annotations("tags", items, classes, are_indices=True, objection=objection)


def _labels(given: Any, count: int) -> Array | list[str] | Annotations:
    """Read the labels of `count` images as class indices, as names, or as tags or masks."""
    is_listed = isinstance(given, list | tuple) or np.ndim(given) > 2
    if is_listed and len(given) == count and (annotations := _annotations(given, count)):
        return annotations
    # In a list of names, NumPy would turn NaN into the name "nan".
    has_names = isinstance(given, list | tuple) and any(isinstance(x, str) for x in given)
    labels: Array = np.asarray(given, object if has_names else None)
    if labels.shape[:1] != (count,):
        shape = list(labels.shape)
        raise InputError(f"There are {count} images, but the labels have shape {shape}.")
    labels = labels.reshape(count, -1)
    if labels.shape[1] > 1:
        if not np.isin(labels, (0, 1)).all():
            raise InputError(
                f"The labels have shape {list(labels.shape)} and are not one-hot. Give a class "
                "index for each image, or a column of 0 and 1 for each class."
            )
        if (others := np.flatnonzero(labels.sum(axis=1) != 1)).size:
            marked = int(labels[others[0]].sum())
            return Annotations(
                "tags",
                [np.flatnonzero(row).tolist() for row in labels],
                {column: str(column) for column in range(labels.shape[1])},
                are_indices=True,
                columns=labels.shape[1],
                objection=f"The labels are multi-label, and not one-hot: row {others[0]} marks {marked} classes.",
            )
        labels = labels.argmax(axis=1)
    labels = labels.reshape(count)
    if labels.dtype.kind == "O":
        # NaN, which is how a data frame writes a gap, is not equal to itself.
        if gaps := [row for row, label in enumerate(labels) if label is None or label != label]:
            raise InputError(f"Row {gaps[0]} has no label. Give it one, or leave the image out.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind in "OSU":
        return [str(label).strip() for label in labels.astype(str)]
    if (odd := np.flatnonzero(~((labels >= 0) & (labels % 1 == 0)))).size:
        raise InputError(f"The label of row {odd[0]} is {labels[odd[0]]}, not a class index.")
    return labels.astype(np.int64)
