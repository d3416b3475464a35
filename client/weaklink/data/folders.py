"""A folder of class folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from weaklink.data.dataset import Dataset
from weaklink.errors import InputError, listed
from weaklink.progress import Reporter

# Anything else must decode, so that an image in a strange format is named and not dropped.
CLUTTER = re.compile(
    r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|System Volume Information|Icon\r"
    r"|README|LICEN[CS]E|.*(~|:Zone\.Identifier)"
    r"|.*\.(db|ini|txt|md|csv|tsv|xlsx?|json|jsonl|xml|ya?ml|toml|html?|pdf|log|lnk|url|xmp|aae"
    r"|py|ipynb|sh|zip|tar|gz|cache|onnx)",
    re.IGNORECASE | re.DOTALL,
)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(x for x in folder.iterdir() if not CLUTTER.fullmatch(x.name))
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}.") from None


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # A link can lead back up.
        for entry in _entries(folder):
            yield from files_below(entry, (*above, real)) if entry.is_dir() else [entry]


def image_id(file: Path, root: Path) -> str:
    """Bytes of a file name that are not UTF-8 are written as escapes."""
    return os.fsencode(os.path.relpath(file, root)).decode(errors="backslashreplace")


def read_folders(root: Path, reporter: Reporter, need_labels: bool = True) -> Dataset:
    entries = _entries(root)
    classes = [entry for entry in entries if entry.is_dir()]
    loose = [entry for entry in entries if not entry.is_dir()]
    files = [file for folder in classes for file in files_below(folder, (root.resolve(),))]
    if loose and not need_labels:
        files = loose + files
        return Dataset([image_id(x, root) for x in files], files.__getitem__, None, path=root)
    if not files:
        found = "images, but none in a class folder" if loose else "no images"
        raise InputError(
            f"The folder {root} holds {found}. Put each class in a folder of its own, such as "
            f"{root / 'cat' / '1.jpg'}, or give a CSV file of paths and labels."
        )
    if loose:
        names = listed(image_id(file, root) for file in loose)
        reporter.warn(f"These files are in no class folder, and are left out: {names}.")
    ids = [image_id(file, root) for file in files]
    labels = [name.partition(os.sep)[0] for name in ids]
    return Dataset(ids, files.__getitem__, labels, [image_id(x, root) for x in classes], root)
