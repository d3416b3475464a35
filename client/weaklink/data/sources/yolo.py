"""Boxes in YOLO's text files, and the data.yaml that describes such a data set."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.data.labels.class_names import listed_names
from weaklink.data.sources.dataset import Annotations, Dataset, LabelledBoxes
from weaklink.data.sources.folders import files_below, image_id
from weaklink.data.text import parse_structured, read_rows, read_text, whole_number
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import counted, listed

DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
NAME_FILES = ("classes.txt", "obj.names")
# The first of these that it lists is audited.
SPLITS = ("val", "valid", "test", "train")
# Rounding leaves boxes this far outside their image.
OVERHANG = 0.02
LINE = "Write a class's number, then the centre and the size, in fractions of the image: 0 0.5 0.5 0.2 0.3"


def description_in(folder: Path) -> Path | None:
    return next((folder / name for name in DESCRIPTIONS if (folder / name).is_file()), None)


def lists_labelled_images(description: Path) -> bool:
    """A classifier's folder can have a data.yaml too, but it has no label files."""
    folder = description.parent
    return any(path.is_dir() for path in (folder / "labels", *folder.glob("*/labels")))


def read_description(path: Path, reporter: Reporter) -> Dataset:
    """The images of one split, with their labels if they have any."""
    contents = _contents(path)
    root = path.parent
    for split in (split for split in SPLITS if contents.get(split)):
        places = contents[split] if isinstance(contents[split], list) else [contents[split]]
        found = [_located(path, str(contents.get("path") or "."), str(place)) for place in places]
        if all(found):
            files = sorted({file for place in filter(None, found) for file in _images_at(place)})
            break
    else:
        named = listed(f"{split}: {contents[split]}" for split in SPLITS if contents.get(split))
        raise InputError(
            f"{path} leads to no images ({named or 'it has no `val`'}). Set `val` to their folder, "
            "from the file's own."
        )
    if not files:
        raise InputError(f"The {split} split of {path} has no images.")
    if sum(bool(contents.get(other)) for other in SPLITS) > 1:
        reporter.note(f"Using the {split} split of {path.name}.")
    shared = Path(os.path.commonpath([file.parent for file in files]))
    ids = [
        image_id(file, root if shared.is_relative_to(root.absolute()) else shared) for file in files
    ]
    return with_own_labels(Dataset(ids, files.__getitem__, None, path=path), _names(path))


def _contents(path: Path) -> dict[str, Any]:
    contents = parse_structured(read_text(path), path)
    if not isinstance(contents, dict):
        raise InputError(
            f"{path} is not a YOLO data.yaml. It needs lines such as `val: images/val`."
        )
    return {str(key).strip().lower(): value for key, value in contents.items()}


def _names(description: Path) -> list[str]:
    names = _contents(description).get("names")
    if names is not None and not isinstance(names, list | dict):
        raise InputError(f"`names` in {description} is not a list. Write it as names: [cat, dog]")
    return [] if names is None else listed_names(names, description)


def _located(description: Path, base: str, place: str) -> Path | None:
    """`path` often names where the data lay for its author. Roboflow writes ../valid for ./valid."""
    folder = description.parent.absolute()
    place = place.replace("\\", "/")
    options = (folder / place, folder / base / place, folder / place.removeprefix("../"))
    return next((Path(os.path.normpath(option)) for option in options if option.exists()), None)


def _images_at(place: Path) -> list[Path]:
    """A folder, or a text file that lists images."""
    if place.is_dir():
        return list(files_below(place))
    lines = filter(
        None, (line.strip().replace("\\", "/") for line in read_text(place).splitlines())
    )
    return [Path(os.path.normpath(place.parent / line)) for line in lines]


def label_file_of(image: Path) -> Path | None:
    """Where YOLO looks: in `labels` for the last `images` of the path, and then beside the image."""
    parts = image.with_suffix(".txt").parts
    places = [at for at, part in enumerate(parts[:-1]) if part == "images"][-1:]
    options = [Path(*parts[:at], "labels", *parts[at + 1 :]) for at in places]
    return next((option for option in (*options, Path(*parts)) if option.is_file()), None)


def with_own_labels(dataset: Dataset, names: Sequence[str] = ()) -> Dataset:
    """With the label files that lie within the data, if there are any."""
    assert dataset.path
    files = [label_file_of(Path(str(dataset.item(row)))) for row in range(len(dataset))]
    if dataset.path.is_dir():
        files = [file if file and file.is_relative_to(dataset.path) else None for file in files]
    return _labelled(dataset, files, names or _names_in([dataset.path])) if any(files) else dataset


def with_labels_from(dataset: Dataset, labels: Path) -> Dataset:
    """`labels` is a folder of text files that are named as the images are, or a data.yaml."""
    if labels.is_dir():
        by_stem: dict[str, list[Path]] = {}
        for file in sorted(labels.rglob("*.txt")):
            by_stem.setdefault(file.stem, []).append(file)
        files = [_nearest(by_stem.get(Path(name).stem, []), name, labels) for name in dataset.ids]
        names = _names_in([labels, *labels.absolute().parents[:2]])
    else:
        images = map(dataset.item, range(len(dataset)))
        files = [label_file_of(x.absolute()) if isinstance(x, Path) else None for x in images]
        names = _names(labels)
    if not any(files):
        raise InputError(
            f"No label file by way of {labels} is named as an image is, such as "
            f"{Path(dataset.ids[0]).stem}.txt. Give the folder of these images' labels."
        )
    return _labelled(dataset, files, names)


def _nearest(files: list[Path], image: str, root: Path) -> Path | None:
    """Of several with an image's name, the one in a folder named as the image's is."""
    if len(files) > 1:
        own = [file for file in files if file.parent.name == Path(image).parent.name]
        if len(own) != 1:
            raise InputError(
                f"The labels of {image} could be {listed((image_id(x, root) for x in files), 3, ' or ')}. "
                "Give the folder that holds the right one."
            )
        files = own
    return next(iter(files), None)


def _names_in(folders: Sequence[Path]) -> list[str]:
    for folder in filter(Path.is_dir, folders):
        if description := description_in(folder):
            return _names(description)
        for file in filter(Path.is_file, (folder / name for name in NAME_FILES)):
            return listed_names(file, file)
    return []


def _labelled(dataset: Dataset, files: Sequence[Path | None], names: Sequence[str]) -> Dataset:
    items = []
    for image, file in zip(dataset.ids, files, strict=True):
        try:
            items.append(_boxes(file, names))
        except InputError as error:
            # Only a detector needs them. Beside other images, they may be captions.
            return replace(
                dataset, annotations=Annotations("boxes", (), fault=f"For {image}: {error}")
            )
    note = ""
    if missing := files.count(None):
        note = (
            f"{counted(missing, 'image')} of {len(files):,} have no label file, and so no objects."
        )
    used = sorted({number for item in items for number in item.numbers})
    classes = dict(enumerate(names)) or {number: str(number) for number in used}
    return replace(
        dataset, annotations=Annotations("boxes", items, classes, are_indices=True, note=note)
    )


def _boxes(file: Path | None, names: Sequence[str]) -> LabelledBoxes:
    numbers = []
    boxes = []
    text = read_text(file).replace("\t", " ") if file else ""
    for line, cells in read_rows(text, " "):
        where = f"line {line} of {file and file.name}"
        number = whole_number(cells[0])
        try:
            values = np.array([cell for cell in cells[1:] if cell], float)
        except ValueError:
            values = np.empty(0)
        if number is None or len(values) < 4 or not np.isfinite(values).all():
            raise InputError(f"{where} is not a box. {LINE}")
        if names and number >= len(names):
            raise InputError(f"{where} has the class {number}, and only {len(names)} are named.")
        box = _box(values)
        if not (-OVERHANG <= values[:4].min() <= values[:4].max() <= 1 + OVERHANG):
            raise InputError(f"{where} is not in fractions. {LINE}")
        numbers.append(number)
        boxes.append(box)
    return LabelledBoxes(
        numbers, np.reshape(boxes, (-1, 4)).clip(0, 1), np.zeros(len(numbers), bool)
    )


def _box(values: Array) -> Array:
    """From a box, which keypoints or a score may follow; or from the points of an outline."""
    has_keypoints = len(values) % 3 == 1 and np.isin(values[6::3], (0, 1, 2)).all()
    if len(values) % 2 == 0 and not has_keypoints and not _holds_points(values):
        points = values.reshape(-1, 2)
        return np.concatenate([points.min(axis=0), points.max(axis=0)])
    return np.concatenate([values[:2] - values[2:4] / 2, values[:2] + values[2:4] / 2])


def _holds_points(values: Array) -> bool:
    """Whether, read as a box, it has keypoints of two numbers: all lie in it, or are 0 and unseen."""
    points = values[4:].reshape(-1, 2)
    is_inside = (np.abs(points - values[:2]) <= values[2:4] / 2 + OVERHANG).all(axis=1)
    lies_in_image = (np.abs(values[:2] - 0.5) + values[2:4] / 2 <= 0.5 + OVERHANG).all()
    return len(values) == 4 or bool(lies_in_image and (is_inside | ~points.any(axis=1)).all())
