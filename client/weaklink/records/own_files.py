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
from weaklink.records.upgrade import unlisted_own_files
from weaklink.wording import listed

WRITTEN = ".written"
# A record's own files are listed with no hash, so that a rerun can mend one that is damaged.
RECORD_SUFFIXES = (".json", ".parquet", ".zip")


class OwnFiles:
    """The list of weaklink's files in one folder."""

    def __init__(self, folder: Path, hashes: dict[str, str | None]) -> None:
        self._folder = folder
        # The hash of each file, by its name within the folder. None matches any content.
        self.hashes = hashes

    @classmethod
    def read(cls, folder: Path, usual_names: Iterable[str]) -> Self:
        """Reads a folder's list. If it has none, weaklink's files are sought under the usual names."""
        path = folder / WRITTEN
        if not os.path.lexists(path):
            return cls(folder, dict.fromkeys(unlisted_own_files(folder, usual_names)))
        try:
            return cls(folder, dict(json.loads(path.read_bytes())["sha256"]))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or is not weaklink's list of its files. Move it away, or "
                "choose another folder."
            ) from None

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Raises InputError if writing these files would replace one that is not weaklink's."""
        if foreign := sorted({path for name in names if (path := self._obstacle(name))}):
            raise InputError(
                f"{self._folder} holds {listed(foreign)}, which weaklink did not write, or which was "
                "changed since, and this run would replace it. Move it away, or choose another folder."
            )

    def within(self, names: Collection[str]) -> list[str]:
        """Names the listed files that lie in subfolders of these names."""
        return [name for name in self.hashes if PurePosixPath(name).parent.name in names]

    def _obstacle(self, name: str) -> str | None:
        """Names the user's file or folder that stands in the way of writing this file, if any does."""
        path = self._folder / name
        parent = path.parent
        is_plain_folder = parent.is_dir() and not parent.is_symlink()
        if parent != self._folder and os.path.lexists(parent) and not is_plain_folder:
            return parent.name
        if not os.path.lexists(path) or (path.is_dir() and not path.suffix):
            return None
        if not path.is_file() or name not in self.hashes:
            return name
        is_as_written = self.hashes[name] is None or self.hashes[name] == _hash(path)
        return None if is_as_written or not path.stat().st_size else name

    def add(self, name: str, content: Path) -> None:
        """Lists a name, with the hash of the file `content`, which is about to take that name."""
        self.hashes[name] = None if name.endswith(RECORD_SUFFIXES) else _hash(content)

    def as_json(self) -> str:
        return json.dumps({"sha256": self.hashes}, indent=1, sort_keys=True)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
