"""An audit on disk: its folder, and the record of a finished one."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from weaklink.audit.judges import class_harms
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import AuditSummary, Identity
from weaklink.errors import InputError
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.records.thumbnail_archive import THUMBNAILS, read_thumbnails, write_thumbnails
from weaklink.schema import FORMAT

SUMMARY = "audit.json"
FLIPS = "flips.parquet"
IMAGES = "images.parquet"
REST = "rest.parquet"
DECISIONS = "decisions.parquet"
DETECTIONS = "detections.parquet"
EXPORTS = "exports"
PROGRESS = "progress"


@dataclass(frozen=True)
class AuditRecord:
    summary: AuditSummary
    flips: pa.Table
    images: pa.Table
    # Small JPEG files, by a key that `report.keys` makes.
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    # As `images`, for those that were predicted, and neither swept nor scored.
    rest: pa.Table | None = None
    # For any task but a classifier's: a row for each decision, and for each target that was missed.
    decisions: pa.Table | None = None
    # For a labelled detector: a row for each object that mAP ranks. An older record has none.
    detections: pa.Table | None = None

    @property
    def predictions(self) -> pa.Table:
        """Every image that was predicted."""
        return self.images if self.rest is None else pa.concat_tables([self.images, self.rest])

    @property
    def cases(self) -> pa.Table:
        """Every label with its prediction, as the model was audited. A classifier has one for each image."""
        return cases_of(self.images, self.rest, self.decisions)

    def write(self, commit: Commit) -> None:
        """The summary goes last, so that its presence vouches for the rest."""
        tables = {
            FLIPS: self.flips,
            IMAGES: self.images,
            REST: self.rest,
            DECISIONS: self.decisions,
            DETECTIONS: self.detections,
        }
        for name, table in tables.items():
            if table is not None:
                with commit.file(name) as file:
                    pq.write_table(table, file, compression="zstd")
        write_thumbnails(commit, self.pictures)
        commit.json(SUMMARY, self.summary)


def cases_of(images: pa.Table, rest: pa.Table | None, decisions: pa.Table | None) -> pa.Table:
    if decisions is not None:
        return decisions.filter(pc.invert(decisions["as_shipped"])).drop_columns("as_shipped")
    return images if rest is None else pa.concat_tables([images, rest])


class AuditFolder(RunFolder):
    marker = "run.json"
    schema = Identity
    files = (
        SUMMARY,
        FLIPS,
        IMAGES,
        REST,
        DECISIONS,
        DETECTIONS,
        PROGRESS,
        REPORT,
        THUMBNAILS,
        EXPORTS,
    )
    other_run = "a different audit"

    def begin(self, identity: Identity) -> SavedProgress:
        """Mark the folder as this audit's, unless it is already. It must be locked."""
        if not self.holds_run:
            contents = {"format": FORMAT, **identity.model_dump(mode="json")}
            with self.committing() as commit:
                commit.text(self.marker, json.dumps(contents, indent=1))
        return SavedProgress(self.path / PROGRESS)

    def read(self) -> AuditRecord:
        folder = self.path
        was_begun = self.holds_run
        again = "Run the same `weaklink audit` command again"
        if not (folder / SUMMARY).is_file():
            if was_begun:
                raise InputError(f"The audit in {folder} is unfinished. {again} to finish it.")
            what = "is a file" if folder.is_file() else "holds no audit"
            raise InputError(f"{folder} {what}. Give an audit's folder.")
        try:
            summary = read_json(folder / SUMMARY, AuditSummary)
            return AuditRecord(
                summary,
                flips=_with_every_column(pq.ParquetFile(folder / FLIPS).read()),
                images=pq.ParquetFile(folder / IMAGES).read(),
                pictures=read_thumbnails(folder),
                rest=pq.ParquetFile(folder / REST).read() if summary.clean else None,
                decisions=None
                if summary.task == "classify"
                else pq.ParquetFile(folder / DECISIONS).read(),
                detections=pq.ParquetFile(folder / DETECTIONS).read()
                if summary.clean and summary.clean.strict_metric
                else None,
            )
        except (ValueError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(f"The audit in {folder} is damaged ({error}). {again}.") from None


def _with_every_column(flips: pa.Table) -> pa.Table:
    """An older record is a classifier's, whose decisions and harms follow from the rest."""
    if "harm" in flips.column_names:
        return flips
    harms = class_harms(*(flips[name].to_numpy() for name in ("label", "before", "after")))
    decisions = pa.array(np.zeros(len(flips), np.int32))
    return flips.add_column(flips.column_names.index("label"), "decision", decisions).append_column(
        "harm", pa.array(harms)
    )
