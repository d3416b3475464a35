"""Write files so that a kill or a full disk leaves the old one or the new one, never a part."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from weaklink.errors import InputError, ServiceError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` once the block ends without an exception."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with writing_partial(partial) as file:
            yield file
        partial.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def writing_partial(partial: Path) -> Iterator[IO[bytes]]:
    """Opens the hidden file that will take another's place, and sees that it reaches the disk."""
    if partial.is_file():
        partial.unlink()  # Writing into a leftover could reach another file, through a link.
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def cannot_write(path: Path, error: OSError) -> InputError | ServiceError:
    """Turns a failure to write into an error that says whether to change the place, or make room."""
    wrong_place = (
        PermissionError
        | NotADirectoryError
        | IsADirectoryError
        | FileExistsError
        | FileNotFoundError
    )
    if isinstance(error, wrong_place):
        return InputError(f"Cannot write {path}: {error.strerror}. Choose another place.")
    is_temporary = path.absolute().is_relative_to(tempfile.gettempdir())
    where = " in the temporary folder, or set TMPDIR to another" if is_temporary else ""
    return ServiceError(
        f"Cannot write {path}: {error.strerror or error}. "
        f"Make room{where}, then run the same command again: saved progress is kept."
    )


@contextlib.contextmanager
def temporary_space(purpose: str) -> Iterator[None]:
    """Turns a full disk within the block into an error that names the temporary folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ServiceError(
            f"The temporary folder {tempfile.gettempdir()} has no room to {purpose} "
            f"({error.strerror}). Make room, or set TMPDIR to another folder."
        ) from None
