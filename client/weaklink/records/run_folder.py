"""The folder that a command writes to: claim it, lock it, check whose it is, and commit to it."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import filelock
from pydantic import ValidationError

from weaklink.errors import InputError
from weaklink.records.commit import Commit, committing, finish_commit, remove_leftovers
from weaklink.records.files import cannot_write
from weaklink.records.identity import changed_keys
from weaklink.records.own_files import OwnFiles
from weaklink.records.upgrade import upgraded
from weaklink.schema import NEWEST_FORMAT, Schema, faults
from weaklink.wording import listed

REPORT = "report.html"
LOCK = ".lock"

Contents = TypeVar("Contents", bound=Schema)


class RunFolder:
    """The folder of one run. Each command has a direct subclass, which declares what it writes.

    A run calls `claim` before any work, and then writes only through `save`, `saving` or `locked`.
    """

    # The JSON file that shows that the folder holds a run of this command, and its schema. The
    # run's identity is under the key `settings`, or else among the file's own keys.
    marker: ClassVar[str]
    schema: ClassVar[type[Schema]]
    # Every other file or subfolder that the command may write there.
    files: ClassVar[tuple[str, ...]] = (REPORT,)
    # These words complete "The folder holds ...", when a run with another identity is refused.
    other_run: ClassVar[str] = "another run"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def saved_identity(self) -> Schema:
        """Reads the identity of the run that the folder holds. Raises ValueError if it is damaged."""
        contents = read_json(self.path / self.marker, self.schema)
        return getattr(contents, "settings", contents)

    @property
    def holds_run(self) -> bool:
        finish_commit(self.path)
        return (self.path / self.marker).exists()

    def claim(self, *data: Path | None) -> Self:
        """Refuses a folder that holds another command's files or the user's, or that lies inside the data."""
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
        """Refuses now, before any work, to replace what a commit would refuse to replace."""
        own_files = self.own_files()
        own_files.require_replaceable([*self.files, *own_files.within(self.files)])

    def own_files(self) -> OwnFiles:
        """Reads the list of the files that any command wrote here."""
        finish_commit(self.path)
        return OwnFiles.read(self.path, reserved_names())

    def conflicts(self, identity: Schema) -> list[str]:
        """Names the keys of an identity that keep its run from replacing the one in the folder."""
        return changed_keys(self.saved_identity(), identity)

    def require_same(self, identity: Schema) -> None:
        """Refuses a run of another identity, so that one folder never mixes two runs."""
        if not self.holds_run:
            return
        try:
            conflicts = self.conflicts(identity)
        except ValueError:
            raise InputError(
                f"{self.path / self.marker} is damaged. Choose another folder."
            ) from None
        if conflicts:
            titles = {key: field.title for key, field in type(identity).model_fields.items()}
            differences = listed((titles.get(key) or key for key in conflicts), 12)
            raise InputError(
                f"{self.path} holds {self.other_run} (not the same {differences}). "
                "Choose another folder, or remove this one if you no longer need it."
            )

    @contextlib.contextmanager
    def locked(self, identity: Schema | None = None) -> Iterator[None]:
        """Keeps other writers out. A run gives its identity, and a view of a saved run gives none."""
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
            if identity is not None:
                # Another run may have come and gone since the first claim.
                self.claim().require_same(identity)
            yield
            remove_leftovers(self.path, reserved_names())
        finally:
            lock.release()

    def committing(self) -> contextlib.AbstractContextManager[Commit]:
        """Replaces some files together. The folder must be locked."""
        return committing(self.path, self.own_files())

    @contextlib.contextmanager
    def saving(self, identity: Schema | None = None) -> Iterator[Commit]:
        """Locks the folder for one commit."""
        with self.locked(identity), self.committing() as commit:
            yield commit

    def save(self, identity: Schema, summary: Schema, page: str | None = None) -> None:
        """Writes a run's JSON file and its page together."""
        with self.saving(identity) as commit:
            if page is not None:
                commit.text(REPORT, page)
            commit.json(self.marker, summary)


def reserved_names() -> list[str]:
    """Names every file and subfolder that any command may write."""
    kinds = RunFolder.__subclasses__()
    return sorted({name for kind in kinds for name in (kind.marker, *kind.files)})


def read_json(path: Path, schema: type[Contents]) -> Contents:
    """Reads a JSON file of any version. Raises ValueError, with a one-line cause, if it is damaged."""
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
