"""A finished audit, as Python sees it."""

import functools
from pathlib import Path

import pyarrow as pa

from weaklink.confusion.dictionary import Dictionary
from weaklink.record.folder import Record
from weaklink.record.schema import Graphs, Layer


class Audit:
    def __init__(self, record: Record, folder: Path | None = None) -> None:
        self.record, self.folder = record, folder
        # Everything in audit.json.
        self.summary = record.summary

    @functools.cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary(self.record)

    @property
    def accuracy(self) -> float:
        return self.summary.accuracy

    @property
    def classes(self) -> list[str]:
        return self.summary.classes

    @property
    def layers(self) -> list[Layer]:
        return self.summary.layers

    @property
    def graphs(self) -> Graphs:
        return self.summary.graphs

    @property
    def flips(self) -> pa.Table:
        return self.record.flips

    @property
    def images(self) -> pa.Table:
        return self.record.images

    def __repr__(self) -> str:
        swept, flips = self.summary.counts.swept, len(self.flips)
        return f"<Audit: {swept} images swept, {flips} flips, accuracy {self.accuracy:.3f}>"
