"""The pictures on disk. They may share their folder with an audit or with concepts."""

import zipfile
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
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.schema import Schema
from weaklink.subject.spec import ModelSpec

# The pictures of the last run, as the model takes them.
READY = "images.npz"


@dataclass(frozen=True)
class Drawing:
    entry: DrawingEntry
    image: Image.Image
    # As the model takes it.
    x: Array = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        return self.image._repr_png_()


class DrawingSettings(Schema):
    model: str


class DrawingsFolder(RunFolder):
    marker = DRAWINGS
    schema = DrawingList
    files = (READY, REPORT)
    other_run = "pictures of another model"

    def claim(self, *data: Path | None) -> Self:
        for earlier in (AuditFolder(self.path), ConceptsFolder(self.path)):
            if earlier.holds_run:
                # Its page is drawn again.
                earlier.require_own_files()
                return self
        return super().claim(*data)

    def likely_names(self) -> list[str]:
        try:
            saved = read_json(self.path / DRAWINGS, DrawingList).entries
        except (OSError, ValueError):
            saved = []
        names = [DRAWINGS, *(Path(entry.file).name for entry in saved)] if saved else []
        return [*names, READY] if _holds_only(self.path / READY, saved) else names

    def require_free(self, entries: Sequence[DrawingEntry]) -> None:
        """Only what an earlier run of `visualize` wrote is ever replaced."""
        self.own_files().require_replaceable([READY, *(entry.file for entry in entries)])

    def add(self, drawings: Sequence[Drawing], spec: ModelSpec) -> None:
        """The folder must be locked."""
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
            commit.text(
                DRAWINGS,
                DrawingList(spec=spec, model=spec.model, entries=entries).model_dump_json(indent=1),
            )


def _holds_only(path: Path, entries: Sequence[DrawingEntry]) -> bool:
    try:
        with np.load(path) as arrays:
            return set(arrays["names"].tolist()) <= {entry.name for entry in entries}
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return False
