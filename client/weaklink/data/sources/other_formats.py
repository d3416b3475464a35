"""Recognise label files of formats that are not read, so that none is passed over in silence."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weaklink.data.sources.folders import folders_near

CONVERT = "Convert them to YOLO text files or COCO JSON, to PNG masks, or to a CSV file of classes."
CONVERT_BOXES = "Convert them to YOLO text files or COCO JSON."
# This much of a file's start, and of its end, is searched.
SEARCHED_BYTES = 1 << 16
# Only this many files of one suffix are searched in each folder.
FILES_PER_FOLDER = 5


@dataclass(frozen=True)
class LabelFormat:
    name: str
    suffix: str
    # The content of such a file matches this regular expression.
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
    """Write a message about a file or folder that holds labels of such a format, or else nothing."""
    for file in _possible_label_files(place) if place.is_dir() else [place]:
        known = format_of(file)
        if known is COCO and file != place:
            return f"{file} holds COCO labels. To use them, pass --labels {file}"
        if known and known is not COCO:
            cause = f"{file} holds labels as {known.name}, which weaklink does not read."
            return f"{cause} {known.advice}"
    return ""


def _possible_label_files(root: Path) -> Iterator[Path]:
    for folder, names in folders_near(root, follows_links=False):
        seen: Counter[str] = Counter()
        for file in (folder / name for name in names if not name.startswith(".")):
            suffix = file.suffix.lower()
            seen[suffix] += 1
            if suffix in SUFFIXES and seen[suffix] <= FILES_PER_FOLDER:
                yield file
