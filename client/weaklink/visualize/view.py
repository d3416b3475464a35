"""The report of a folder that holds only pictures."""

from collections.abc import Sequence

from weaklink.page.drawings import DrawingEntry, shown_drawings
from weaklink.page.render import render
from weaklink.page.thumbnails import jpeg, patch, picture
from weaklink.peaks import top_peaks
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT
from weaklink.subject.prepared import Prepared

PATCHES = 6


def write_drawings_report(
    commit: Commit, title: str, entries: Sequence[DrawingEntry], data: Prepared | None
) -> None:
    """With data, real patches are shown beside these entries."""
    patches = _patches(data, [entry for entry in entries if entry.members]) if data else {}
    drawings = shown_drawings(commit.folder)
    commit.text(
        REPORT, render("visualize/report.html", title=title, drawings=drawings, patches=patches)
    )


def _patches(data: Prepared, entries: Sequence[DrawingEntry]) -> dict[str, list[bytes]]:
    peaks = top_peaks(data.model, data.inputs, [entry.members for entry in entries], PATCHES)
    patches = {}
    for entry, own_peaks in zip(entries, peaks, strict=True):
        size = data.model.layer(entry.members[0][0]).size
        patches[entry.name] = [
            jpeg(patch(picture(data, peak.row), size, peak.position)) for peak in own_peaks
        ]
    return patches
