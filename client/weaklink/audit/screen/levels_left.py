"""The level of each pair that has not been run, kept on disk once there are many."""

import tempfile
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array

# It stands in the place of the level of a pair that has been run.
WAS_RUN = 255
MOST_BYTES_IN_MEMORY = 32 << 20


class LevelsLeft:
    def __init__(self, rows: Sequence[int], channels: int) -> None:
        self._starts = {row: place * channels for place, row in enumerate(rows)}
        self._channels = channels
        self._file = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (see `close`)

    def write(self, rows: Sequence[int], levels: Array) -> None:
        for row, own in zip(rows, levels, strict=True):
            self._file.seek(self._starts[row])
            self._file.write(own.astype(np.uint8).tobytes())

    def read(self, rows: Sequence[int]) -> Array:
        levels = np.empty((len(rows), self._channels), np.uint8)
        for row, own in zip(rows, levels, strict=True):
            self._file.seek(self._starts[row])
            own[:] = np.frombuffer(self._file.read(self._channels), np.uint8)
        return levels

    def close(self) -> None:
        self._file.close()
