"""The folder that a command writes to: claim it, lock it, check whose it is, and commit to it."""

import contextlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import filelock
from pydantic import ValidationError

from weaklink.errors import InputError
from weaklink.records.commit import Commit, committing, finish_commit, remove_leftovers
from weaklink.records.files import cannot_write
from weaklink.records.own_files import OwnFiles
from weaklink.records.upgrade import upgraded
from weaklink.schema import NEWEST_FORMAT, Schema, changed_fields, faults
from weaklink.wording import listed

REPORT = "report.html"
LOCK = ".lock"

Contents = TypeVar("Contents", bound=Schema)


class RunFolder(ABC):
    """Each command has a subclass, which says what it writes.

    A run calls `claim` before any work, and then writes only within `locked` or `saving`.
    """

    # The file that shows that the folder holds a run of this command.
    marker: ClassVar[str]
    # Every other name that the command may write there.
    files: ClassVar[tuple[str, ...]]
    # Completes "The folder holds ...", for a run with other settings.
    other_run: ClassVar[str]

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    @abstractmethod
    def saved_settings(self) -> Schema:
        """Those of the run that the folder holds. Raises ValueError if they cannot be read."""

    @property
    def holds_run(self) -> bool:
        finish_commit(self.path)
        return (self.path / self.marker).exists()

    def claim(self, *data: Path | None) -> Self:
        """Refuse a folder that holds anything of another's, or that lies inside the data."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give -o a folder.")
        if not self.holds_run:
            taken = [name for name in reserved_names() if os.path.lexists(self.path / name)]
            if taken:
                raise InputError(
                    f"{self.path} already holds {listed(taken)} from another run. Choose another folder."
                )
        self.require_own_files()
        if any(self.path.resolve().is_relative_to(path.resolve()) for path in data if path):
            raise InputError(
                f"{self.path} is inside the data, where it would be read as a class. "
                "Choose a folder outside it."
            )
        return self

    def require_own_files(self) -> None:
        """Refuse now, before any work, what a commit would refuse to replace."""
        own = self.own_files()
        own.require_replaceable([*self.files, *own.within(self.files)])

    def own_files(self) -> OwnFiles:
        """Those that any command wrote here."""
        finish_commit(self.path)
        if own := OwnFiles.read(self.path):
            return own
        kinds = RunFolder.__subclasses__()
        names = {name for kind in kinds for name in kind(self.path).likely_names()}
        return OwnFiles.recognised(self.path, names)

    def likely_names(self) -> list[str]:
        """What this command is taken to have written, if the folder has no list of that."""
        return [self.marker, *self.files]

    def require_same(self, settings: Schema) -> None:
        """One folder never mixes two runs."""
        if not self.holds_run:
            return
        try:
            changed = changed_fields(self.saved_settings(), settings)
        except ValueError:
            raise InputError(
                f"{self.path / self.marker} is damaged. Choose another folder."
            ) from None
        if changed:
            titles = [type(settings).model_fields[name].title or name for name in changed]
            raise InputError(
                f"{self.path} holds {self.other_run} (not the same {listed(titles, 12)}). "
                "Choose another folder, or remove this one if you no longer need it."
            )

    @contextlib.contextmanager
    def locked(self, settings: Schema | None = None) -> Iterator[None]:
        """Keep other writers out. A new run gives its settings, and a view of a saved one none."""
        if (self.path / LOCK).is_file() and (self.path / LOCK).stat().st_size:
            # Taking a lock can empty its file.
            raise InputError(f"{self.path / LOCK} is not weaklink's. Choose another folder.")
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another weaklink is writing to {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise cannot_write(self.path, error) from None
        try:
            finish_commit(self.path)
            if settings is not None:
                # Another run may have come and gone since the first claim.
                self.claim().require_same(settings)
            yield
            remove_leftovers(self.path, reserved_names())
        finally:
            lock.release()

    def committing(self) -> contextlib.AbstractContextManager[Commit]:
        """Replace some files together. The folder must be locked."""
        return committing(self.path, self.own_files())

    @contextlib.contextmanager
    def saving(self, settings: Schema | None = None) -> Iterator[Commit]:
        """Lock the folder for one commit."""
        with self.locked(settings), self.committing() as commit:
            yield commit


def reserved_names() -> list[str]:
    """All that any command may write."""
    kinds = RunFolder.__subclasses__()
    return sorted({name for kind in kinds for name in (kind.marker, *kind.files)})


def read_json(path: Path, schema: type[Contents]) -> Contents:
    """Raises ValueError, with a one-line cause, if the file is damaged."""
    contents = json.loads(path.read_bytes())
    if not isinstance(contents, dict) or not isinstance(contents.get("format"), int):
        raise ValueError("it names no format")
    if contents["format"] > NEWEST_FORMAT:
        raise InputError(
            f"{path.parent} is in format {contents['format']}, and this weaklink reads up to "
            f"{NEWEST_FORMAT}. Upgrade it."
        )
    try:
        return schema.model_validate(upgraded(path.name, contents))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a key is missing or wrong: {error}") from None
    except ValidationError as error:
        raise ValueError(faults(error)) from None
