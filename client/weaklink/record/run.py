"""An audit in progress: its lock, its identity, and the batches that are already swept."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from weaklink.errors import InputError, listed
from weaklink.record.commit import finish_commit, remove_leftovers
from weaklink.record.files import cannot_write, replacing, write_text
from weaklink.record.folder import (
    EXPORTS,
    FLIPS,
    IMAGES,
    REPORT,
    REST,
    RUN,
    SUMMARY,
    THUMBNAILS,
    check_format,
)
from weaklink.record.schema import FORMAT, Identity, changed_fields
from weaklink_proto.tensors import Array

PROGRESS = "progress"
PLAIN = {"images": "images or names", "split": "split, which --seed and --holdout set"}
# Everything that a run may write. A folder that has one of these, and no run, is not ours.
RESERVED = (
    SUMMARY, FLIPS, IMAGES, REST, PROGRESS, RUN, REPORT, THUMBNAILS, EXPORTS,
    "concepts.json", "uncertainty.json", "uncertainty.csv", "maps", "images.npz", "visualize.json",
)  # fmt: skip


def check_usable(folder: Path, marker: str = RUN) -> None:
    """Before any work is done. A folder that has `marker` holds a run of the same kind."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give -o a folder.")
    finish_commit(folder)
    if not (folder / marker).exists() and (found := [x for x in RESERVED if (folder / x).exists()]):
        raise InputError(
            f"{folder} already holds {listed(found)} from another run. Choose another folder."
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"Another weaklink is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise cannot_write(folder, error) from None
    try:
        finish_commit(folder)
        yield
        remove_leftovers(folder)
    finally:
        lock.release()


class Run:
    """To be used while the folder is locked."""

    def __init__(self, folder: Path, identity: Identity) -> None:
        self._progress = folder / PROGRESS
        check_usable(folder)
        wanted = identity.model_dump(mode="json")
        if not (folder / RUN).exists():
            write_text(folder / RUN, json.dumps({"format": FORMAT, **wanted}, indent=1))
        try:
            saved = json.loads((folder / RUN).read_bytes())
            check_format(saved, folder)
            earlier = Identity.model_validate(saved)
        except ValueError:
            raise InputError(f"{folder / RUN} is damaged. Choose another folder.") from None
        if changed := [PLAIN.get(key, key) for key in changed_fields(earlier, identity)]:
            raise InputError(
                f"{folder} holds a different audit (not the same {listed(changed, 9)}). "
                "Choose another folder, or remove this one if you no longer need it."
            )

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        with replacing(self._progress / f"{name}.npz") as file:
            np.savez_compressed(file, **arrays)

    def discard(self, name: str) -> None:
        (self._progress / f"{name}.npz").unlink()

    def saved(self, prefix: str) -> dict[str, dict[str, Array]]:
        """By name."""
        found = {}
        for path in sorted(self._progress.glob(f"{prefix}*.npz")):
            try:
                with np.load(path) as file:
                    found[path.stem] = dict(file)
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
                path.unlink()  # Its images are swept again.
        return found

    def once(self, name: str, compute: Callable[[], list[Array]]) -> list[Array]:
        """Keep a result, so that a resumed run goes on with the very same one."""
        for arrays in self.saved(name).values():
            return list(arrays.values())
        values = compute()
        self.save(name, {str(index): value for index, value in enumerate(values)})
        return values
