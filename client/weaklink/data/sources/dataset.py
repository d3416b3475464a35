"""Labelled images, wherever they are kept. An image is read only when it is needed."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.errors import InputError

Item = Path | Image.Image | Array
# With a file's content in the place of its path, so that what is hashed is what is decoded.
Loaded = bytes | Image.Image | Array


@dataclass(frozen=True)
class Dataset:
    # The path relative to the data's own, or the row number.
    ids: Sequence[str]
    item: Callable[[int], Item]
    # Names to be matched with the model's classes, or an array of class indices.
    labels: Sequence[str] | Array | None
    # Every label that the source lists, with or without images.
    label_names: Sequence[str] = ()
    path: Path | None = None
    # Where a table lists images outside its folder: their paths, which `ids` leaves out.
    full_ids: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def holds_floats(self) -> bool:
        first = self.item(0)
        return isinstance(first, np.ndarray) and first.dtype.kind == "f"


def loaded(item: Item) -> Loaded:
    return item.read_bytes() if isinstance(item, Path) else item


def digest(item: Loaded) -> str:
    if isinstance(item, bytes):
        return hashlib.sha256(item).hexdigest()
    array = np.asarray(item)
    hashed = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def joined(first: Dataset, second: Dataset) -> Dataset:
    """The two as one, so that they get the same checks, classes and preprocessing."""
    labels: Sequence[str] | Array
    assert first.labels is not None and second.labels is not None
    indexed = [isinstance(x.labels, np.ndarray) for x in (first, second)]
    if first.holds_floats != second.holds_floats or indexed[0] != indexed[1]:
        raise InputError(
            "The held-out data must be of the same kind as the swept data: both image files or "
            "both arrays, and both pixels or both model-ready."
        )
    both = [*first.labels, *second.labels]
    labels = np.array(both) if indexed[0] else both

    def item(row: int) -> Item:
        return first.item(row) if row < len(first) else second.item(row - len(first))

    names = list(dict.fromkeys([*first.label_names, *second.label_names]))
    full_ids = [*(first.full_ids or first.ids), *(second.full_ids or second.ids)]
    return Dataset([*first.ids, *second.ids], item, labels, names, first.path, full_ids)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
