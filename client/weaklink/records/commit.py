"""Replace several files of a folder together, so that a fault leaves all the old or all the new.

The new files are written under hidden names. A journal then lists them, and from that moment they
count: whoever opens the folder next finishes the renaming, if the writer did not.
"""

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from weaklink.errors import InputError
from weaklink.records.files import cannot_write, replacing, writing_partial
from weaklink.records.own_files import WRITTEN, OwnFiles
from weaklink.schema import Schema

JOURNAL = ".commit"


def _partial(folder: Path, name: str) -> Path:
    return folder / f".{name.replace('/', '%')}.partial"


class Commit:
    """Files that are being written, and will take their places together, in the order given.

    Names are relative to the folder. It refuses to replace a file that weaklink did not write,
    and never removes one.
    """

    def __init__(self, folder: Path, own: OwnFiles) -> None:
        self.folder = folder
        self._own = own
        self.written: list[str] = []
        self.removed: list[str] = []

    @contextlib.contextmanager
    def file(self, name: str) -> Iterator[IO[bytes]]:
        self._own.require_replaceable([name])
        with self._staged(name) as file:
            yield file
        self._own.add(name, _partial(self.folder, name))

    @contextlib.contextmanager
    def _staged(self, name: str) -> Iterator[IO[bytes]]:
        self.written.append(name)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with writing_partial(_partial(self.folder, name)) as file:
                yield file
        except OSError as error:
            raise cannot_write(self.folder / name, error) from None

    def text(self, name: str, text: str) -> None:
        with self.file(name) as file:
            file.write(text.encode(errors="backslashreplace"))

    def json(self, name: str, contents: Schema) -> None:
        self.text(name, contents.model_dump_json(indent=1))

    def tables(self, tables: Mapping[str, pa.Table | None]) -> None:
        """Writes each table as a Parquet file of its name, and leaves out any that is None."""
        for name, table in tables.items():
            if table is not None:
                with self.file(name) as file:
                    pq.write_table(table, file, compression="zstd")

    def remove(self, name: str) -> None:
        if name in self._own.hashes:
            del self._own.hashes[name]
            self.removed.append(name)

    def write_journal(self) -> None:
        """Lists the changes on disk. From here on, the commit counts."""
        with self._staged(WRITTEN) as file:
            file.write(self._own.as_json().encode())
        with replacing(self.folder / JOURNAL) as file:
            file.write(json.dumps([self.written, self.removed]).encode())


@contextlib.contextmanager
def committing(folder: Path, own: OwnFiles) -> Iterator[Commit]:
    """Gives a commit, which takes effect only if the block ends without an exception."""
    commit = Commit(folder, own)
    try:
        yield commit
        commit.write_journal()
    finally:
        finish_commit(folder)
        for name in commit.written:
            with contextlib.suppress(OSError):
                _partial(folder, name).unlink()


def finish_commit(folder: Path) -> None:
    """Makes the changes that the folder's journal lists, if it has one."""
    try:
        written, removed = json.loads((folder / JOURNAL).read_bytes())
        # The folder may have come from someone else.
        if not all(
            (folder / name).parent.resolve().is_relative_to(folder.resolve())
            for name in written + removed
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


def remove_leftovers(folder: Path, names: Collection[str]) -> None:
    """Removes what a writer left of these files and subfolders, if it was killed before its journal.

    The folder must be locked.
    """
    if (folder / JOURNAL).exists():
        return
    for path in folder.glob(".*.partial"):
        name = path.name.removeprefix(".").removesuffix(".partial").partition("%")[0]
        if name in (*names, WRITTEN, JOURNAL):
            path.unlink(missing_ok=True)
