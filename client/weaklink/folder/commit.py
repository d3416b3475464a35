"""Replace several files of a folder together, so that a fault leaves all the old or all the new.

The new files are written under hidden names. A journal then lists them, and from that moment they
count: whoever opens the folder next finishes the renaming, if the writer did not.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from weaklink.errors import InputError
from weaklink.folder.files import cannot_write, write_text

JOURNAL = ".commit"


def _partial(folder: Path, name: str) -> Path:
    return folder / f".{name.replace('/', '%')}.partial"


class Commit:
    """Names are relative to the folder. Files take their places in the order that they are given."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: list[str] = []
        self.removed: list[str] = []

    @contextlib.contextmanager
    def file(self, name: str) -> Iterator[IO[bytes]]:
        self.written.append(name)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with _partial(self.folder, name).open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise cannot_write(self.folder / name, error) from None

    def text(self, name: str, text: str) -> None:
        with self.file(name) as file:
            file.write(text.encode(errors="backslashreplace"))

    def remove(self, name: str) -> None:
        self.removed.append(name)


@contextlib.contextmanager
def committing(folder: Path) -> Iterator[Commit]:
    finish_commit(folder)
    commit = Commit(folder)
    try:
        yield commit
        write_text(folder / JOURNAL, json.dumps([commit.written, commit.removed]))
    finally:
        finish_commit(folder)
        for name in commit.written:
            with contextlib.suppress(OSError):
                _partial(folder, name).unlink()


def finish_commit(folder: Path) -> None:
    try:
        written, removed = json.loads((folder / JOURNAL).read_bytes())
        # The folder may have come from someone else.
        if not all(
            (folder / x).parent.resolve().is_relative_to(folder.resolve())
            for x in written + removed
        ):
            raise ValueError
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    except (ValueError, TypeError):
        raise InputError(f"{folder / JOURNAL} is damaged. Remove it.") from None
    try:
        for name in removed:
            (folder / name).unlink(missing_ok=True)
        for name in written:
            (folder / name).parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # It is in its place already.
                _partial(folder, name).replace(folder / name)
        (folder / JOURNAL).unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from None


def remove_leftovers(folder: Path) -> None:
    """Those of a writer that was killed before its journal. The folder must be locked."""
    if not (folder / JOURNAL).exists():
        for path in folder.glob(".*.partial"):
            path.unlink(missing_ok=True)
