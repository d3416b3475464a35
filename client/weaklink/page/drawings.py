"""The pictures that `weaklink visualize` has put in a folder, which any report there shows."""

from pathlib import Path

from PIL import Image
from pydantic import Field

from weaklink.errors import InputError
from weaklink.layers import Channel
from weaklink.page.thumbnails import jpeg
from weaklink.records.run_folder import read_json
from weaklink.schema import Schema
from weaklink.subject.record import FormatAndSpec

DRAWINGS = "visualize.json"
SIDE = 224
MOST_SHOWN = 64


class DrawingEntry(Schema):
    """One picture, and the target that it excites."""

    name: str
    file: str
    # The target is some channels of a layer, or else a class.
    layer: str | None = None
    channels: tuple[int, ...] = ()
    class_index: int | None = None
    # The target's value at the start and at the end, and whether that is a real rise.
    before: float = 0
    after: float = 0
    rose: bool = False

    @property
    def members(self) -> list[Channel]:
        """The channels of the target. A class has none."""
        return [(self.layer, index) for index in self.channels] if self.layer else []


class DrawingList(FormatAndSpec):
    """The contents of visualize.json."""

    model: str
    # These are the pictures of every run so far. images.npz has those of the last run,
    # which come last here.
    entries: list[DrawingEntry] = Field(default_factory=list)


def saved_drawings(folder: Path) -> list[DrawingEntry]:
    if not (folder / DRAWINGS).exists():
        return []
    try:
        return read_json(folder / DRAWINGS, DrawingList).entries
    except ValueError:
        raise InputError(
            f"{folder / DRAWINGS} is damaged. Remove it, and draw the pictures again."
        ) from None


def shown_drawings(folder: Path) -> dict[str, tuple[DrawingEntry, bytes]]:
    """Reads the latest pictures of a folder, by name, each with a small JPEG of it."""
    shown = {}
    for entry in saved_drawings(folder)[-MOST_SHOWN:]:
        path = folder / Path(entry.file).name
        if path.is_file():
            with Image.open(path) as image:
                shown[entry.name] = entry, jpeg(image.convert("RGB"), SIDE)
    return shown
