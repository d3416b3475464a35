"""Labelled images, wherever they are kept. An image is read only when it is needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images import hashes
from weaklink.errors import InputError

Item = Path | Image.Image | Array
# With a file's content in the place of its path, so that what is hashed is what is decoded.
Loaded = bytes | Image.Image | Array
# In the place of a class, for pixels that are not graded.
IGNORED = 255


@dataclass(frozen=True)
class LabelledBoxes:
    """Of one image."""

    numbers: Sequence[int]
    # [boxes, 4] of left, top, right and bottom, in fractions of the upright image.
    boxes: Array
    is_crowd: Array
    # Its width over its height, if the labels say.
    proportions: float = 0


@dataclass(frozen=True)
class Annotations:
    """Labels that are not one class for each image."""

    kind: Literal["tags", "boxes", "masks"]
    # For each image: its tags' numbers, its LabelledBoxes, or its mask.
    items: Sequence[Any]
    # The name of each number. For tags, it may be a cell that lists several.
    classes: Mapping[int, str] = field(default_factory=dict)
    # Whether the numbers are meant as the model's own; and if they are columns, how many there are.
    are_indices: bool = False
    columns: int | None = None
    # Why tags are not one class for each image, to be said if the model is a classifier.
    objection: str = ""
    # Why they could not be read, and what else to say, if the model needs them.
    fault: str = ""
    note: str = ""


@dataclass(frozen=True)
class DeclaredMasks:
    """Where a data set says that its masks are, and what their values mean."""

    # For each image, the folder of its mask.
    folders: Sequence[Path]
    # A value's class index, or IGNORED. A value that is not listed is its own index.
    mapping: Mapping[int, int] = field(default_factory=dict)
    names: Sequence[str] = ()
    # Why they cannot be used, to be said if the model is a segmenter.
    fault: str = ""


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
    annotations: Annotations | None = None
    declared_masks: DeclaredMasks | None = None
    # What to say about label files among the images that were not read.
    unread_labels: str = ""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def holds_floats(self) -> bool:
        first = self.item(0)
        return isinstance(first, np.ndarray) and first.dtype.kind == "f"


def require_no_unread_labels(dataset: Dataset) -> None:
    """Before a run with no labels, which the owner of such files does not expect."""
    if dataset.unread_labels:
        raise InputError(
            f"{dataset.unread_labels}\nTo audit the images without labels, pass --labels none."
        )


def loaded(item: Item) -> Loaded:
    return item.read_bytes() if isinstance(item, Path) else item


def tags_of(dataset: Dataset) -> Annotations:
    """Its one label for each image, as tags."""
    labels = dataset.labels
    assert labels is not None
    if isinstance(labels, np.ndarray):
        classes = {int(number): str(number) for number in np.unique(labels)}
        return Annotations("tags", [[int(x)] for x in labels], classes, are_indices=True)
    numbers = {name: number for number, name in enumerate(dataset.label_names)}
    return Annotations("tags", [[numbers[x]] for x in labels], dict(enumerate(dataset.label_names)))


def joined(first: Dataset, second: Dataset) -> Dataset:
    """The two as one, so that they get the same checks, classes and preprocessing."""
    if "tags" in (x.annotations and x.annotations.kind for x in (first, second)):
        first, second = (
            x if x.labels is None else replace(x, labels=None, annotations=tags_of(x))
            for x in (first, second)
        )
    if _form(first) != _form(second):
        raise InputError(
            "The held-out data must be of the same kind as the swept data: both image files or "
            "both arrays, both pixels or both model-ready, and both labelled in the same way."
        )
    labels: Sequence[str] | Array | None = None
    if first.labels is not None and second.labels is not None:
        both = [*first.labels, *second.labels]
        labels = np.array(both) if isinstance(first.labels, np.ndarray) else both

    def item(row: int) -> Item:
        return first.item(row) if row < len(first) else second.item(row - len(first))

    return Dataset(
        ids=[*first.ids, *second.ids],
        item=item,
        labels=labels,
        label_names=list(dict.fromkeys([*first.label_names, *second.label_names])),
        path=first.path,
        full_ids=[*(first.full_ids or first.ids), *(second.full_ids or second.ids)],
        annotations=first.annotations
        and second.annotations
        and _joined(first.annotations, second.annotations),
        declared_masks=_joined_masks(first.declared_masks, second.declared_masks),
        unread_labels=first.unread_labels,
    )


def _joined_masks(
    first: DeclaredMasks | None, second: DeclaredMasks | None
) -> DeclaredMasks | None:
    if first is None and second is None:
        return None
    if first is None or second is None or first.mapping != second.mapping:
        fault = (
            "The data and the held-out data do not declare their masks alike. Give each a data.yaml "
            "with `masks_dir` and the same `label_mapping`, or pass --masks and --holdout-masks."
        )
        return DeclaredMasks((), fault=fault)
    return replace(
        first, folders=[*first.folders, *second.folders], fault=first.fault or second.fault
    )


def _form(dataset: Dataset) -> tuple[object, ...]:
    labels = dataset.annotations
    kind = labels and not labels.fault and (labels.kind, labels.are_indices, labels.columns)
    return (
        dataset.holds_floats,
        dataset.labels is None,
        isinstance(dataset.labels, np.ndarray),
        kind or None,
    )


def _joined(first: Annotations, second: Annotations) -> Annotations:
    classes = {**second.classes, **first.classes}
    items = second.items
    if first.kind == "tags" and not first.are_indices:
        names = list(dict.fromkeys([*first.classes.values(), *second.classes.values()]))
        numbers = {name: number for number, name in enumerate(names)}
        classes = dict(enumerate(names))
        items = [[numbers[second.classes[number]] for number in item] for item in items]
    elif any(
        name not in (classes[x], str(x)) and classes[x] != str(x)
        for x, name in second.classes.items()
    ):
        raise InputError(
            "The held-out labels number their classes otherwise than the data's. Number both alike."
        )
    return replace(
        first,
        items=[*first.items, *items],
        classes=dict(sorted(classes.items())),
        objection=first.objection or second.objection,
        fault=first.fault or second.fault,
    )


digest = hashes.content_hash
fingerprint = hashes.fingerprint
