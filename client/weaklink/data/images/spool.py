"""Keep arrays in a temporary file, so that they need be neither made again nor held in memory."""

import contextlib
import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import IO

import numpy as np

from weaklink.arrays import Array

# 28,000 images of 224x224; and at most this share of the free space.
MOST_BYTES = 4 << 30
FREE_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Entry:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Spool:
    """Once it is full, or the disk is, it keeps nothing more. The file has no name, and goes with it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, Entry] = {}
        self._file: IO[bytes] | None = None
        self._size = 0
        self._limit = 0
        with contextlib.suppress(OSError):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            free = shutil.disk_usage(tempfile.gettempdir()).free
            self._limit = min(MOST_BYTES, int(FREE_SHARE * free))

    def keep(self, key: Hashable, values: Array) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._file and self._size + values.nbytes <= self._limit:
                self._file.seek(self._size)
                if self._file.write(values.tobytes()) == values.nbytes:
                    self._entries[key] = Entry(self._size, values.shape, values.dtype)
                    self._size += values.nbytes

    def get(self, key: Hashable) -> Array | None:
        if not (self._file and (entry := self._entries.get(key))):
            return None
        with self._lock:
            self._file.seek(entry.offset)
            content = self._file.read(math.prod(entry.shape) * entry.dtype.itemsize)
        return np.frombuffer(content, entry.dtype).reshape(entry.shape)
