"""Labelled images, wherever they are kept. An image is read only when it is needed."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from weaklink.errors import InputError
from weaklink_proto.tensors import Array

Item = Path | Image.Image | Array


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

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def model_ready(self) -> bool:
        first = self.item(0)
        return isinstance(first, np.ndarray) and first.dtype.kind == "f"


def digest(item: Item) -> str:
    if isinstance(item, Path):
        with item.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    array = np.asarray(item)
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()


def joined(first: Dataset, second: Dataset) -> Dataset:
    """The two as one, so that they get the same checks, classes and preprocessing."""
    labels: Sequence[str] | Array
    assert first.labels is not None and second.labels is not None
    indexed = [isinstance(x.labels, np.ndarray) for x in (first, second)]
    if first.model_ready != second.model_ready or indexed[0] != indexed[1]:
        raise InputError(
            "The held-out data must be of the same kind as the swept data: both image files or "
            "both arrays, and both pixels or both model-ready."
        )
    both = [*first.labels, *second.labels]
    labels = np.array(both) if indexed[0] else both

    def item(row: int) -> Item:
        return first.item(row) if row < len(first) else second.item(row - len(first))

    names = list(dict.fromkeys([*first.label_names, *second.label_names]))
    return Dataset([*first.ids, *second.ids], item, labels, names, first.path)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
