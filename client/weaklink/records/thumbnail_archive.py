"""The small JPEG files that a report shows, kept so that it can be drawn again."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

from weaklink.records.commit import Commit

THUMBNAILS = "thumbnails.zip"


def write_thumbnails(commit: Commit, pictures: Mapping[str, bytes]) -> None:
    if not pictures:
        return commit.remove(THUMBNAILS)
    with commit.file(THUMBNAILS) as file, zipfile.ZipFile(file, "w") as archive:
        for key, data in pictures.items():
            archive.writestr(zipfile.ZipInfo(f"{key}.jpg"), data)


def read_thumbnails(folder: Path) -> dict[str, bytes]:
    if not (folder / THUMBNAILS).exists():
        return {}
    with zipfile.ZipFile(folder / THUMBNAILS) as archive:
        return {name.removesuffix(".jpg"): archive.read(name) for name in archive.namelist()}
