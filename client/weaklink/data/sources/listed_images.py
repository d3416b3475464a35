"""Find the files that a table's cells name, and give them names that are safe to share."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from PIL import Image

from weaklink.data.sources.folders import MASK_FOLDER, SYSTEM_FOLDERS, image_id
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.wording import listed

# How far below the table images are sought, when its cells are not their paths.
SEARCH_DEPTH = 3
OTHER_SUFFIXES = (".dcm", ".heic", ".heif")


def has_image_suffix(cell: str) -> bool:
    suffix = re.sub(r".*(?=\.)", "", cell).lower()
    return suffix in Image.registered_extensions() or suffix in OTHER_SUFFIXES


class ImageFinder:
    def __init__(self, table: Path, root: Path | None = None) -> None:
        """`root` is where its paths start from, if that is not its own folder."""
        self._table = table
        self._root = (root or table.parent).absolute()
        # Kaggle's tables leave out the folder, and often the suffix too.
        self.searching = False

    def exists(self, cell: str) -> bool:
        if self.searching:
            return bool(self._matches(cell))
        return os.path.isfile(self._direct(cell))  # noqa: PTH113 (Path.is_file raises on a long name)

    def files(self, cells: Sequence[str]) -> list[Path]:
        """A cell that names no file gives a path that does not exist."""
        if not self.searching:
            return [self._direct(cell) for cell in cells]
        matches = [self._matches(cell) for cell in cells]
        folder = self._image_folder(matches)
        files = []
        for cell, found in zip(cells, matches, strict=True):
            if len(inside := [file for file in found if file.is_relative_to(folder)]) > 1:
                raise InputError(
                    f"{cell!r} in {self._table} could be {listed(map(self._shown, inside), 3, ' or ')}. "
                    "Write each image's path in full."
                )
            files.append(inside[0] if inside else folder / cell)
        return files

    def _shown(self, path: Path) -> str:
        return image_id(path, self._root)

    def _direct(self, cell: str) -> Path:
        return Path(os.path.normpath(self._root / cell.replace("\\", "/")))

    def _matches(self, cell: str) -> list[Path]:
        *folders, name = PurePosixPath(cell.replace("\\", "/")).parts or ("",)
        found = self._by_name.get(name, [])
        return [
            x
            for x in found
            if list(x.parent.parts[len(x.parent.parts) - len(folders) :]) == folders
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images near the table, by name with and without the suffix."""
        found = defaultdict(list)
        for folder, subfolders, names in os.walk(self._root, followlinks=True):
            depth = len(Path(folder).relative_to(self._root).parts)
            subfolders[:] = sorted(
                name
                for name in subfolders
                if depth < SEARCH_DEPTH and not SYSTEM_FOLDERS.fullmatch(name)
            )
            for file in (Path(folder, name) for name in sorted(names) if has_image_suffix(name)):
                found[file.name].append(file)
                found[file.stem].append(file)
        return found

    def _image_folder(self, matches: list[list[Path]]) -> Path:
        """The folder that holds most of the images. Of several, the one named like the table."""
        counts = Counter(
            folder
            for found in matches
            for folder in {
                x for file in found for x in file.parents if x.is_relative_to(self._root)
            }
        )
        most = max(counts.values(), default=0)
        full = [folder for folder, count in counts.items() if count == most]
        folders = sorted(x for x in full if not any(x in other.parents for other in full))
        folders = [x for x in folders if not MASK_FOLDER.fullmatch(x.name)] or folders
        first_word = folded(self._table.stem).partition(" ")[0]
        folders = [x for x in folders if first_word in folded(self._shown(x))] or folders
        if len(folders) > 1:
            raise InputError(
                f"The images of {self._table} could be in {listed(map(self._shown, folders), 3, ' or ')}. "
                "Write the folder in each image's path."
            )
        return folders[0] if folders else self._root


def shareable_ids(files: Sequence[Path], root: Path, were_absolute: bool) -> list[str]:
    """Paths from the table's folder. An image that lies elsewhere keeps at most its own folder's name.

    Absolute paths that lead far below the table count as elsewhere, since it may lie above a home.
    """
    root = Path(os.path.normpath(root.absolute()))

    def is_near(file: Path) -> bool:
        is_deep = len(file.parts) - len(root.parts) > SEARCH_DEPTH
        return file.is_relative_to(root) and not (were_absolute and is_deep)

    outside = [file for file in files if not is_near(file)]
    shared = Path(os.path.commonpath([file.parent for file in outside])) if outside else root
    ids = []
    seen = Counter[str]()
    for file in files:
        if is_near(file):
            name = image_id(file, root)
        else:
            name = image_id(file, shared if file.parent == shared else file.parent.parent)
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return ids
