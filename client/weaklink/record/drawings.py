"""visualize.json: the pictures that `weaklink visualize` has put in a folder."""

import json
from pathlib import Path

from pydantic import Field

from weaklink.errors import InputError
from weaklink.record.folder import check_format
from weaklink.record.schema import FORMAT, Part

DRAWINGS = "visualize.json"
READY = "images.npz"


class Entry(Part):
    name: str
    file: str
    # Channels of a layer, or a class.
    layer: str | None = None
    channels: tuple[int, ...] = ()
    class_index: int | None = None
    # The target's value at the start and at the end, and whether that is a real rise.
    before: float = 0
    after: float = 0
    rose: bool = False


class Drawings(Part):
    format: int = FORMAT
    model: str
    # Of every run so far. images.npz has those of the last, which come last here.
    entries: list[Entry] = Field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Drawings | None":
        if not (folder / DRAWINGS).exists():
            return None
        try:
            check_format(content := json.loads((folder / DRAWINGS).read_bytes()), folder)
            return cls.model_validate(content)
        except ValueError:
            raise InputError(
                f"{folder / DRAWINGS} is damaged. Remove it, and draw the pictures again."
            ) from None
