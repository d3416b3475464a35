"""The pictures from `weaklink visualize`, in a report."""

from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from weaklink.data.thumbnails import jpeg
from weaklink.record.commit import Commit
from weaklink.record.drawings import Drawings, Entry
from weaklink.record.folder import REPORT
from weaklink.report.pages import render

SIDE = 224
MOST = 64


def shown_drawings(folder: Path) -> dict[str, tuple[Entry, bytes]]:
    """The latest, by name."""
    found = Drawings.read(folder)
    shown = {}
    for entry in found.entries[-MOST:] if found else ():
        if (path := folder / Path(entry.file).name).is_file():
            with Image.open(path) as image:
                shown[entry.name] = entry, jpeg(image.convert("RGB"), SIDE)
    return shown


def write_drawing_views(commit: Commit, title: str, patches: Mapping[str, list[bytes]]) -> None:
    """For a folder that holds nothing else. `patches` are real ones, by name."""
    drawings = shown_drawings(commit.folder)
    commit.text(REPORT, render("drawings.html", title=title, drawings=drawings, patches=patches))
