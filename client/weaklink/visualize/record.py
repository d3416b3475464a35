"""The pictures that `visualize` draws, on disk. They may share a folder with an audit or with concepts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.audit.record import AuditFolder
from weaklink.concepts.record import ConceptsFolder
from weaklink.page.drawings import DRAWINGS, DrawingEntry, DrawingList, saved_drawings
from weaklink.records.run_folder import REPORT, RunFolder
from weaklink.schema import Schema
from weaklink.subject.spec import ModelSpec

# This file holds the pictures of the last run, as the model takes them.
READY = "images.npz"


@dataclass(frozen=True)
class Drawing:
    entry: DrawingEntry
    image: Image.Image
    # The picture as a model-ready input.
    x: Array = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        return self.image._repr_png_()


class DrawingSettings(Schema):
    """The identity of a folder of pictures. Any runs may add to it, if they are of one model."""

    model: str


class DrawingsFolder(RunFolder):
    marker = DRAWINGS
    schema = DrawingList
    files = (READY, REPORT)
    other_run = "pictures of another model"

    def claim(self, *data: Path | None) -> Self:
        """Also accepts the folder of an audit or of concepts, whose page the pictures then join."""
        for earlier in (AuditFolder(self.path), ConceptsFolder(self.path)):
            if earlier.holds_run:
                earlier.require_own_files()
                return self
        return super().claim(*data)

    def require_free(self, entries: Sequence[DrawingEntry]) -> None:
        """Raises InputError if these pictures would replace a file that `visualize` did not write."""
        self.own_files().require_replaceable([READY, *(entry.file for entry in entries)])

    def add(self, drawings: Sequence[Drawing], spec: ModelSpec) -> None:
        """Writes pictures, in the place of any that have the same names. The folder must be locked."""
        new = {drawing.entry.name: drawing for drawing in drawings}
        entries = [entry for entry in saved_drawings(self.path) if entry.name not in new]
        entries += [drawing.entry for drawing in new.values()]
        with self.committing() as commit:
            for drawing in new.values():
                with commit.file(drawing.entry.file) as file:
                    drawing.image.save(file, "PNG")
            with commit.file(READY) as file:
                np.savez_compressed(
                    file,
                    x=np.stack([drawing.x for drawing in drawings]),
                    names=[drawing.entry.name for drawing in drawings],
                )
            commit.json(DRAWINGS, DrawingList(spec=spec, model=spec.model, entries=entries))
