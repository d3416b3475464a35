"""A YOLO data set: its images, with the label files or the masks that belong to them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from weaklink.data.labels.class_names import listed_names
from weaklink.data.sources.dataset import Dataset, DeclaredMasks
from weaklink.data.sources.folders import image_id
from weaklink.data.sources.yolo_rows import RowFormat, read_label_files
from weaklink.data.sources.yolo_yaml import Description, description_in
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import listed

NAME_FILES = ("classes.txt", "obj.names")


def lists_labelled_images(path: Path) -> bool:
    """A classifier's folder can have a data.yaml too, but it has no label files and no masks."""
    for pattern in ("labels", "*/labels", "masks", "*/masks"):
        if any(folder.is_dir() for folder in path.parent.glob(pattern)):
            return True
    try:
        dataset = read_description(path, Reporter())
    except InputError:
        return False
    return bool(dataset.annotations or dataset.declared_masks)


def read_description(path: Path, reporter: Reporter) -> Dataset:
    """The validation images, with their labels if they have any."""
    description = Description(path)
    row_format = description.row_format()
    root, images = description.validation_images(reporter)
    shared = Path(os.path.commonpath([image.parent for image in images]))
    start = next((x for x in (description.folder, root) if shared.is_relative_to(x)), shared)
    dataset = Dataset(
        ids=[image_id(image, start) for image in images],
        item=images.__getitem__,
        labels=None,
        path=path,
        declared_masks=_declared_masks(description, root, images),
    )
    files = _label_files(images)
    if any(files):
        return _labelled(dataset, files, row_format)
    if not dataset.declared_masks:
        sought = _in_twin_folder(images[0], "labels").with_suffix(".txt")
        reporter.note(f"No image of {path.name} has a label file, such as {sought}.")
    return dataset


def _declared_masks(
    description: Description, root: Path, images: Sequence[Path]
) -> DeclaredMasks | None:
    """Ultralytics takes a folder called `masks` with no `masks_dir`, too."""
    name = description.contents.get("masks_dir")
    if not name and not (root / "masks").is_dir():
        return None
    folders = [_in_twin_folder(image, str(name or "masks")).parent for image in images]
    fault = ""
    if missing := [folder for folder in dict.fromkeys(folders) if not folder.is_dir()]:
        fault = (
            f"By {description.path}, the masks are in {listed(missing)}, which does not exist. "
            "Mend `masks_dir`, or give their folder as --masks."
        )
    return DeclaredMasks(
        folders, description.label_mapping(), description.row_format().names, fault
    )


def _in_twin_folder(image: Path, name: str) -> Path:
    """The image's path, with `name` for the last of its folders that is called `images`."""
    parts = list(image.parts)
    places = [at for at, part in enumerate(parts[:-1]) if part == "images"]
    if places:
        parts[places[-1]] = name
    return Path(*parts)


def _label_files(images: Sequence[Path]) -> list[Path | None]:
    """Each image's label file, from the first of the usual places that has any."""
    places: list[Callable[[Path], Path]] = [
        # Ultralytics follows a link to the folder of the images.
        lambda image: _in_twin_folder(image.parent.resolve() / image.name, "labels"),
        lambda image: _in_twin_folder(image, "labels"),
        # Darknet keeps them beside the images.
        lambda image: image,
    ]
    files: list[Path | None] = []
    for place_of in places:
        options = (place_of(image).with_suffix(".txt") for image in images)
        files = [option if option.is_file() else None for option in options]
        if any(files):
            break
    return files


def with_own_labels(dataset: Dataset) -> Dataset:
    """A folder's images, with the label files that lie within it, if there are any."""
    assert dataset.path
    files = _label_files([Path(str(dataset.item(row))) for row in range(len(dataset))])
    roots = (dataset.path, dataset.path.resolve())
    files = [file if file and any(map(file.is_relative_to, roots)) else None for file in files]
    return _labelled(dataset, files, _row_format_in([dataset.path])) if any(files) else dataset


def with_labels_from(dataset: Dataset, labels: Path) -> Dataset:
    """`labels` is a folder of text files that are named as the images are, or a data.yaml."""
    if labels.is_dir():
        by_stem: dict[str, list[Path]] = {}
        for file in sorted(labels.rglob("*.txt")):
            by_stem.setdefault(file.stem, []).append(file)
        files = [_nearest(by_stem.get(Path(name).stem, []), name, labels) for name in dataset.ids]
        row_format = _row_format_in([labels, *labels.absolute().parents[:2]])
    else:
        description = Description(labels)
        items = map(dataset.item, range(len(dataset)))
        images = [item.absolute() for item in items if isinstance(item, Path)]
        files = _label_files(images)
        row_format = description.row_format()
        if images and (masks := _declared_masks(description, description.folder, images)):
            dataset = replace(dataset, declared_masks=masks)
    if any(files):
        return _labelled(dataset, files, row_format)
    if dataset.declared_masks:
        return dataset
    raise InputError(
        f"No label file by way of {labels} is named as an image is, such as "
        f"{Path(dataset.ids[0]).stem}.txt. Give the folder of these images' labels."
    )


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


def _row_format_in(folders: Sequence[Path]) -> RowFormat:
    """From the first of these folders that has a data.yaml, or a file of class names."""
    for folder in filter(Path.is_dir, folders):
        if path := description_in(folder):
            return Description(path).row_format()
        for file in filter(Path.is_file, (folder / name for name in NAME_FILES)):
            names = listed_names(file, file)
            return RowFormat(names, len(names))
    return RowFormat()


def _labelled(dataset: Dataset, files: Sequence[Path | None], row_format: RowFormat) -> Dataset:
    return replace(dataset, annotations=read_label_files(dataset.ids, files, row_format))
