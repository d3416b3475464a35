"""Recognise label files of formats that are not read, so that none is passed over in silence."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weaklink.data.sources.folders import SYSTEM_FOLDERS

CONVERT = "Convert them to YOLO text files or COCO JSON, to PNG masks, or to a CSV file of classes."
CONVERT_BOXES = "Convert them to YOLO text files or COCO JSON."
# How much of a file's start and of its end is searched, and how many files of one kind in a folder.
SEARCHED_BYTES = 1 << 16
FILES_PER_FOLDER = 5
# Label files lie near the top of a data set.
DEEPEST = 3


@dataclass(frozen=True)
class LabelFormat:
    name: str
    suffix: str
    # A regular expression that such a file's content matches.
    signature: bytes
    advice: str = CONVERT


COCO = LabelFormat("COCO JSON", ".json", rb'"categories"\s*:|"category_id"\s*:')
FORMATS = (
    LabelFormat("CVAT XML", ".xml", rb"<annotations>"),
    LabelFormat("Pascal VOC XML", ".xml", rb"<annotation[\s>]", CONVERT_BOXES),
    LabelFormat("LabelMe JSON", ".json", rb'"shapes"\s*:\s*\['),
    LabelFormat("Label Studio JSON", ".json", rb'"(from_name|completed_by|annotation_id)"\s*:'),
    LabelFormat("VGG Image Annotator JSON", ".json", rb'"(shape|file)_attributes"\s*:'),
    LabelFormat("Supervisely JSON", ".json", rb'"classTitle"\s*:'),
    LabelFormat("Create ML JSON", ".json", rb'"coordinates"\s*:\s*\{\s*"', CONVERT_BOXES),
    LabelFormat("JSON Lines", ".jsonl", rb'"(\w*file_name|image\w*)"\s*:'),
    LabelFormat("Parquet", ".parquet", rb"^PAR1"),
    LabelFormat("TFRecord", ".tfrecord", rb""),
    COCO,
)
SUFFIXES = frozenset(known.suffix for known in FORMATS)


def format_of(file: Path) -> LabelFormat | None:
    if file.suffix.lower() not in SUFFIXES or not file.is_file():
        return None
    try:
        with file.open("rb") as stream:
            content = stream.read(SEARCHED_BYTES)
            stream.seek(max(file.stat().st_size - SEARCHED_BYTES, len(content)))
            content += stream.read()
    except OSError:
        return None
    for known in FORMATS:
        if known.suffix == file.suffix.lower() and re.search(known.signature, content):
            return known
    return None


def unread_labels(place: Path) -> str:
    """What to say about a file or a folder that holds labels of such a format. Else it is empty."""
    for file in _possible_label_files(place) if place.is_dir() else [place]:
        found = format_of(file)
        if found is COCO and file != place:
            return f"{file} holds COCO labels. To use them, pass --labels {file}"
        if found and found is not COCO:
            return (
                f"{file} holds labels as {found.name}, which weaklink does not read. {found.advice}"
            )
    return ""


def _possible_label_files(root: Path) -> Iterator[Path]:
    for path, folders, names in os.walk(root):
        folder = Path(path)
        is_deepest = len(folder.relative_to(root).parts) >= DEEPEST
        folders[:] = (
            [] if is_deepest else sorted(x for x in folders if not SYSTEM_FOLDERS.fullmatch(x))
        )
        seen: Counter[str] = Counter()
        for file in (folder / name for name in sorted(names) if not name.startswith(".")):
            suffix = file.suffix.lower()
            seen[suffix] += 1
            if suffix in SUFFIXES and seen[suffix] <= FILES_PER_FOLDER:
                yield file
