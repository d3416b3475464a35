"""An audit on disk: its folder, and the record of a finished one."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import AuditSummary, Identity
from weaklink.errors import InputError
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.records.thumbnail_archive import THUMBNAILS, read_thumbnails, write_thumbnails
from weaklink.records.upgrade import upgraded_audit
from weaklink.schema import FORMAT
from weaklink.tasks import TASKS

SUMMARY = "audit.json"
FLIPS = "flips.parquet"
IMAGES = "images.parquet"
REST = "rest.parquet"
DECISIONS = "decisions.parquet"
DETECTIONS = "detections.parquet"
MISSES = "misses.parquet"
SLICES = "slices.parquet"
EXPORTS = "exports"
PROGRESS = "progress"


@dataclass(frozen=True)
class AuditRecord:
    """A finished audit. docs/record.md describes the columns of its tables."""

    summary: AuditSummary
    flips: pa.Table
    # A row for each image that was swept or scored.
    images: pa.Table
    # Small JPEG files, by a key that `report.keys` makes.
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    # A row for each image that was only predicted, with the columns of `images`.
    rest: pa.Table | None = None
    # A row for each decision, and for each target that was missed. A classifier has no such table.
    decisions: pa.Table | None = None
    # A row for each object that mAP ranks, if the audit measured a detector's strict mAP.
    detections: pa.Table | None = None
    # A row for each object that a detector missed, if the summary has `misses`.
    misses: pa.Table | None = None
    # A row for each image of each slice, if the summary has any.
    slices: pa.Table | None = None
    # The last two fields are not stored. A region smaller than this share of the image counted as
    # this large, and so flipped less often.
    region_floor: float = 0
    # Whether `per_class` may say that a class alone depends on a channel that others need too.
    has_unchecked_dependences: bool = False

    @property
    def predictions(self) -> pa.Table:
        """A table of every image that was predicted."""
        return cases_of(self.images, self.rest, None)

    @property
    def cases(self) -> pa.Table:
        """A table of every label with its clean prediction. A classifier has one for each image."""
        return cases_of(self.images, self.rest, self.decisions)

    def write(self, commit: Commit) -> None:
        """Writes the summary last, so that its presence vouches for the other files."""
        tables = {
            FLIPS: self.flips,
            IMAGES: self.images,
            REST: self.rest,
            DECISIONS: self.decisions,
            DETECTIONS: self.detections,
            MISSES: self.misses,
            SLICES: self.slices,
        }
        commit.tables(tables)
        if self.slices is None:
            # An earlier run may have found some, with another table of facts.
            commit.remove(SLICES)
        write_thumbnails(commit, self.pictures)
        commit.json(SUMMARY, self.summary)


def cases_of(images: pa.Table, rest: pa.Table | None, decisions: pa.Table | None) -> pa.Table:
    """Gives every label with its clean prediction, from the tables of a record."""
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
        MISSES,
        SLICES,
        PROGRESS,
        REPORT,
        THUMBNAILS,
        EXPORTS,
    )
    other_run = "a different audit"

    def begin(self, identity: Identity) -> SavedProgress:
        """Marks the folder as this audit's, unless it is already. It must be locked."""
        if not self.holds_run:
            contents = {"format": FORMAT, **identity.model_dump(mode="json")}
            with self.committing() as commit:
                commit.text(self.marker, json.dumps(contents, indent=1))
        return SavedProgress(self.path / PROGRESS)

    def read(self) -> AuditRecord:
        """Raises InputError if the folder holds no finished audit, or a damaged one."""
        folder = self.path
        was_begun = self.holds_run
        again = "Run the same `weaklink audit` command again"
        if not (folder / SUMMARY).is_file():
            if was_begun:
                raise InputError(f"The audit in {folder} is unfinished. {again} to finish it.")
            what = "is a file" if folder.is_file() else "holds no audit"
            raise InputError(f"{folder} {what}. Give an audit's folder.")
        try:
            return upgraded_audit(_read_record(folder))
        except (ValueError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(f"The audit in {folder} is damaged ({error}). {again}.") from None


def _read_record(folder: Path) -> AuditRecord:
    """Reads the summary, and then each table that it implies."""

    def table(name: str) -> pa.Table:
        return pq.ParquetFile(folder / name).read()

    summary = read_json(folder / SUMMARY, AuditSummary)
    clean = summary.clean
    return AuditRecord(
        summary,
        flips=table(FLIPS),
        images=table(IMAGES),
        pictures=read_thumbnails(folder),
        rest=table(REST) if clean else None,
        decisions=table(DECISIONS) if TASKS[summary.task].has_decision_table else None,
        detections=table(DETECTIONS) if clean and clean.strict_metric else None,
        misses=table(MISSES) if summary.misses else None,
        slices=table(SLICES) if summary.slices else None,
    )
