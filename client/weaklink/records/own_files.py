"""Tell the files that weaklink wrote in a folder from all others, which it never replaces or removes.

Each commit lists what it wrote in a hidden file, with a hash. So a page or a table that the user has
edited, or has put there under one of weaklink's names, is known not to be weaklink's.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import Self

from weaklink.errors import InputError
from weaklink.wording import listed

WRITTEN = ".written"
# A record's own files are listed with no hash, so that a rerun can mend one that is damaged.
RECORD_SUFFIXES = (".json", ".parquet", ".zip")
# Every page of every version has this in its frame.
PAGE_MARK = b"<b>weaklink</b>"


class OwnFiles:
    def __init__(self, folder: Path, hashes: dict[str, str | None]) -> None:
        """`hashes` is by name within the folder. None stands for any content."""
        self._folder = folder
        self._hashes = hashes

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no list."""
        path = folder / WRITTEN
        if not os.path.lexists(path):
            return None
        try:
            return cls(folder, dict(json.loads(path.read_bytes())["sha256"]))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or is not weaklink's list of its files. Move it away, or "
                "choose another folder."
            ) from None

    @classmethod
    def recognised(cls, folder: Path, names: Iterable[str]) -> Self:
        """The files of a folder with no list: an earlier version wrote it, or a copy left the list out.

        `names` are those that commands write. They count only if a record or a page among them shows
        that the folder is weaklink's, and a page must show that for itself.
        """
        paths = [folder / name for name in names]
        if not any(_is_record(path) or _is_page(path) for path in paths):
            return cls(folder, {})
        paths += [inner for path in paths if not path.is_symlink() for inner in path.glob("*")]
        own = [x for x in paths if x.is_file() and (x.suffix != ".html" or _is_page(x))]
        return cls(folder, {path.relative_to(folder).as_posix(): None for path in own})

    def require_replaceable(self, names: Iterable[str]) -> None:
        if foreign := sorted({path for name in names if (path := self._obstacle(name))}):
            raise InputError(
                f"{self._folder} holds {listed(foreign)}, which weaklink did not write, or which was "
                "changed since, and this run would replace it. Move it away, or choose another folder."
            )

    def within(self, names: Collection[str]) -> list[str]:
        """The listed files that lie in subfolders of these names."""
        return [name for name in self._hashes if PurePosixPath(name).parent.name in names]

    def _obstacle(self, name: str) -> str | None:
        """The name of whatever is not weaklink's and stands in the way of this one."""
        path = self._folder / name
        parent = path.parent
        is_plain_folder = parent.is_dir() and not parent.is_symlink()
        if parent != self._folder and os.path.lexists(parent) and not is_plain_folder:
            return parent.name
        if not os.path.lexists(path) or (path.is_dir() and not path.suffix):
            return None
        if not path.is_file() or name not in self._hashes:
            return name
        is_as_written = self._hashes[name] is None or self._hashes[name] == _hash(path)
        return None if is_as_written or not path.stat().st_size else name

    def add(self, name: str, content: Path) -> None:
        """`content` is the file that will take the name."""
        self._hashes[name] = None if name.endswith(RECORD_SUFFIXES) else _hash(content)

    def remove(self, name: str) -> None:
        self._hashes.pop(name, None)

    def holds(self, name: str) -> bool:
        return name in self._hashes

    def as_json(self) -> str:
        return json.dumps({"sha256": self._hashes}, indent=1, sort_keys=True)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_record(path: Path) -> bool:
    if path.suffix != ".json":
        return False
    try:
        return isinstance(json.loads(path.read_bytes())["format"], int)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_page(path: Path) -> bool:
    return path.suffix == ".html" and path.is_file() and PAGE_MARK in path.read_bytes()
