"""A finished audit: read it, write it."""

import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from weaklink.errors import InputError
from weaklink.record.files import replacing, write_text
from weaklink.record.schema import FORMAT, Summary, faults

SUMMARY, FLIPS, IMAGES, RUN = "audit.json", "flips.parquet", "images.parquet", "run.json"


@dataclass(frozen=True)
class Record:
    summary: Summary
    flips: pa.Table
    images: pa.Table

    def write(self, folder: Path) -> None:
        """The summary goes last, so that its presence vouches for the rest."""
        (folder / SUMMARY).unlink(missing_ok=True)
        for name, table in ((FLIPS, self.flips), (IMAGES, self.images)):
            with replacing(folder / name) as file:
                pq.write_table(table, file, compression="zstd")
        write_text(folder / SUMMARY, self.summary.model_dump_json(indent=1))

    @classmethod
    def read(cls, folder: Path) -> "Record":
        again = "Run the same `weaklink audit` command again"
        if not (folder / SUMMARY).is_file():
            if (folder / RUN).is_file():
                raise InputError(f"The audit in {folder} is unfinished. {again} to finish it.")
            raise InputError(f"{folder} holds no audit. Give the folder that `audit -o` wrote.")
        try:
            content = json.loads((folder / SUMMARY).read_bytes())
            check_format(content, folder)
            tables = (pq.ParquetFile(folder / name).read() for name in (FLIPS, IMAGES))
            return cls(Summary.model_validate(content), *tables)
        except (ValueError, OSError, pa.ArrowException) as error:
            cause = faults(error) if isinstance(error, ValidationError) else error
            raise InputError(f"The audit in {folder} is damaged ({cause}). {again}.") from None


def check_format(content: object, folder: Path) -> None:
    if not isinstance(content, dict) or not isinstance(found := content.get("format"), int):
        raise ValueError("it names no format")
    if found > FORMAT:
        raise InputError(
            f"{folder} is in format {found}, and this weaklink reads up to {FORMAT}. Upgrade it."
        )
