"""Protect what a folder already holds from a second run of the same audit."""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.record import AuditFolder
from weaklink.errors import InputError


class FinishedAudit:
    """The audit that the folder holds, if any. A new one must cover all that it covers."""

    def __init__(self, folder: AuditFolder, hashes: Sequence[str]) -> None:
        self._folder = folder.path
        self._hashes = hashes
        self._swept: set[str] = set()
        self.scored = 0
        self.is_screened = False
        self._predicted: set[str] = set()
        try:
            record = folder.read()
        except InputError:
            return  # It is unfinished or damaged, so there is nothing to lose.
        images = record.images.to_pylist()
        self._swept = {image["hash"] for image in images if image["split"] == "swept"}
        self._predicted = set(record.predictions["hash"].to_pylist())
        self.scored = len(images) - record.summary.counts.swept
        self.is_screened = record.summary.sweep.screen is not None

    @property
    def predicted_rows(self) -> Array:
        """The rows of the data that the finished audit predicted."""
        return np.flatnonzero([digest in self._predicted for digest in self._hashes])

    def swept_among(self, rows: Array) -> Array:
        """Keeps those of the rows that the finished audit swept."""
        return np.asarray(rows[[self._hashes[row] in self._swept for row in rows]])

    def require_covered(self, rows: Array) -> None:
        """Raises InputError if these rows leave out an image that the finished audit swept."""
        if lost := len(self._swept - {self._hashes[row] for row in rows}):
            raise InputError(
                f"{self._folder} holds a finished audit of {len(self._swept):,} images, and this run "
                f"would leave out {lost:,} of them. Choose another folder, or a --sample that is at "
                "least as large, with the same --seed."
            )
