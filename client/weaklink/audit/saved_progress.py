"""What an unfinished audit has worked out so far, as named sets of arrays."""

import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.records.files import replacing


class SavedProgress:
    """The subfolder of an audit's saved work. It is used only while the audit's folder is locked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, name: str, arrays: dict[str, Any]) -> None:
        with replacing(self._folder / f"{name}.npz") as file:
            np.savez_compressed(file, **arrays)

    def discard(self, name: str) -> None:
        (self._folder / f"{name}.npz").unlink()

    def saved(self, prefix: str) -> dict[str, dict[str, Array]]:
        """Reads the parts named `prefix` or `prefix-N`, by name. It removes any that is damaged."""
        parts = {}
        for path in sorted(self._folder.glob(f"{prefix}*.npz")):
            if not re.fullmatch(rf"{re.escape(prefix)}(-\d+)?", path.stem):
                continue  # It is not one of ours.
            try:
                with np.load(path) as file:
                    parts[path.stem] = dict(file)
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
                path.unlink()  # Its images are swept again.
        return parts

    def once(self, name: str, compute: Callable[[], list[Array]]) -> list[Array]:
        """Computes a result and saves it, so that a resumed run goes on with the very same one."""
        for arrays in self.saved(name).values():
            return list(arrays.values())
        values = compute()
        self.save(name, {str(index): value for index, value in enumerate(values)})
        return values
