"""A finished audit: read it, write it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from weaklink.errors import InputError
from weaklink.record.commit import Commit, finish_commit
from weaklink.record.schema import FORMAT, Summary, faults

SUMMARY = "audit.json"
FLIPS = "flips.parquet"
IMAGES = "images.parquet"
RUN = "run.json"
REST = "rest.parquet"
THUMBNAILS = "thumbnails.zip"
REPORT = "report.html"
EXPORTS = "exports"


@dataclass(frozen=True)
class Record:
    summary: Summary
    flips: pa.Table
    images: pa.Table
    # Small JPEG files, by a key that `report.selection` makes.
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    # As `images`, for those that were predicted, and neither swept nor scored.
    rest: pa.Table | None = None

    @property
    def predictions(self) -> pa.Table:
        """Every image that was predicted."""
        return self.images if self.rest is None else pa.concat_tables([self.images, self.rest])

    def write(self, commit: Commit) -> None:
        """The summary goes last, so that its presence vouches for the rest."""
        for name, table in ((FLIPS, self.flips), (IMAGES, self.images), (REST, self.rest)):
            if table is not None:
                with commit.file(name) as file:
                    pq.write_table(table, file, compression="zstd")
        write_pictures(commit, self.pictures)
        commit.text(SUMMARY, self.summary.model_dump_json(indent=1))

    @classmethod
    def read(cls, folder: Path) -> "Record":
        finish_commit(folder)
        again = "Run the same `weaklink audit` command again"
        if not (folder / SUMMARY).is_file():
            if (folder / RUN).is_file():
                raise InputError(f"The audit in {folder} is unfinished. {again} to finish it.")
            raise InputError(
                f"{folder} {'is a file' if folder.is_file() else 'holds no audit'}. Give an audit's folder."
            )
        try:
            content = json.loads((folder / SUMMARY).read_bytes())
            check_format(content, folder)
            flips, images = (pq.ParquetFile(folder / name).read() for name in (FLIPS, IMAGES))
            summary = Summary.model_validate(content)
            rest = pq.ParquetFile(folder / REST).read() if summary.clean else None
            return cls(summary, flips, images, read_pictures(folder), rest)
        except (ValueError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
            cause = faults(error) if isinstance(error, ValidationError) else error
            raise InputError(f"The audit in {folder} is damaged ({cause}). {again}.") from None


def write_pictures(commit: Commit, pictures: Mapping[str, bytes]) -> None:
    if not pictures:
        return commit.remove(THUMBNAILS)
    with commit.file(THUMBNAILS) as file, zipfile.ZipFile(file, "w") as archive:
        for key, data in pictures.items():
            archive.writestr(zipfile.ZipInfo(f"{key}.jpg"), data)


def read_pictures(folder: Path) -> dict[str, bytes]:
    if not (folder / THUMBNAILS).exists():
        return {}
    with zipfile.ZipFile(folder / THUMBNAILS) as archive:
        return {name.removesuffix(".jpg"): archive.read(name) for name in archive.namelist()}


def check_format(content: object, folder: Path) -> None:
    if not isinstance(content, dict) or not isinstance(found := content.get("format"), int):
        raise ValueError("it names no format")
    if found > FORMAT:
        raise InputError(
            f"{folder} is in format {found}, and this weaklink reads up to {FORMAT}. Upgrade it."
        )
