"""The report of a folder that holds only pictures."""

from collections.abc import Sequence

from weaklink.model import Model
from weaklink.page.drawings import DrawingEntry, shown_drawings
from weaklink.page.galleries import cached_pictures, strongest_patches
from weaklink.page.render import render
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT
from weaklink.subject.prepared import Prepared

PATCHES = 6


def write_drawings_report(
    commit: Commit, model: Model, entries: Sequence[DrawingEntry], data: Prepared | None
) -> None:
    """Writes the page. With data, it shows real patches beside these entries."""
    patches = {}
    if data:
        groups = {entry.name: entry.members for entry in entries if entry.members}
        found = strongest_patches(
            model, data.inputs, list(groups.values()), PATCHES, cached_pictures(data)
        )
        patches = dict(zip(groups, found, strict=True))
    drawings = shown_drawings(commit.folder)
    title = model.files.path.name
    commit.text(
        REPORT, render("visualize/report.html", title=title, drawings=drawings, patches=patches)
    )
