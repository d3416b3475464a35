"""Keep arrays in a temporary file, so that they need be neither made again nor held in memory."""

import contextlib
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from typing import IO

import numpy as np

from weaklink.arrays import Array

# This holds 28,000 images of 224x224.
MOST_BYTES = 4 << 30
# The file takes at most this share of the free space.
FREE_SHARE = 0.25


class Spool:
    """A spool stores arrays, and keeps no more once it is full, or the disk is.

    Its file has no name, and disappears with the spool.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # An entry says where an array starts and how long it is, in bytes; then its shape and type.
        self._entries: dict[Hashable, tuple[int, int, tuple[int, ...], np.dtype]] = {}
        self._file: IO[bytes] | None = None
        self._size = 0
        self._limit = 0
        with contextlib.suppress(OSError):
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            free = shutil.disk_usage(tempfile.gettempdir()).free
            self._limit = min(MOST_BYTES, int(FREE_SHARE * free))

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def keep(self, key: Hashable, values: Array) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._file and self._size + values.nbytes <= self._limit:
                self._file.seek(self._size)
                if self._file.write(values.tobytes()) == values.nbytes:
                    self._entries[key] = self._size, values.nbytes, values.shape, values.dtype
                    self._size += values.nbytes

    def get(self, key: Hashable) -> Array | None:
        if not (self._file and (entry := self._entries.get(key))):
            return None
        start, length, shape, dtype = entry
        with self._lock:
            self._file.seek(start)
            return np.frombuffer(self._file.read(length), dtype).reshape(shape)
