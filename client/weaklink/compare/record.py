"""A comparison on disk: compare.json, the tables of graded answers, and the folder that holds them."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field, computed_field

from weaklink.audit.record import DECISIONS, DETECTIONS, IMAGES
from weaklink.compare.causes_record import AppliedCure, Cause, Diagnosis
from weaklink.data.schema import Reading
from weaklink.decisions import TaskName
from weaklink.errors import InputError
from weaklink.gate.findings import Finding
from weaklink.paired.tables import Tables
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.records.thumbnail_archive import THUMBNAILS, read_thumbnails, write_thumbnails
from weaklink.schema import Interval, OfClass, Schema
from weaklink.subject.record import RunIdentity, RunSummary
from weaklink.tasks import TASKS
from weaklink.tasks.words import Words

SUMMARY = "compare.json"
Judgement = Literal["worse", "undecided", "no worse"]
# The tables' column `run` has these values. "rounded" is the candidate with its float16 rounded.
RunName = Literal["reference", "candidate", "rounded"]


class CompareIdentity(RunIdentity):
    model: str = Field(title="reference")
    # A hash of the candidate's files.
    candidate: str


class MeasureChange(Schema):
    """One of the task's figures, for the reference and for another file, on the same images."""

    name: str
    reference: float
    value: float
    # This is the paired 95% interval of the value less the reference's.
    interval: Interval


class ClassChange(OfClass):
    """The share of one class's targets that each file finds."""

    targets: int
    reference: float
    candidate: float
    # This is the paired 95% interval of the candidate's share less the reference's.
    interval: Interval


class RunFigures(Schema):
    """How a file did in one way of running it."""

    # This is the task's own share that is right. It is None if the images have no labels.
    accuracy: float | None
    # This share of the reference's decisions stays as it was.
    agreement: float
    # The first is the accuracy, or with no labels the agreement. The reference itself has none.
    measures: list[MeasureChange] = Field(default_factory=list)
    # These count the images on which any decision changed, and on which an output is not finite.
    changed: int = 0
    not_finite: int = 0
    # If the reference decides on several classes and this run on one at most, it is listed here.
    collapsed_to: list[int] | None = None


class FileFigures(RunFigures):
    """A file, and how it did in a default ONNX Runtime session."""

    name: str
    form: str
    bytes: int
    # This is the time for one image on the service's CPU.
    milliseconds: float
    # A file with float16 tensors is also run with each of them rounded, as a GPU does.
    rounded: RunFigures | None = None


class Mended(FileFigures):
    """The file that was written. Its figures are for the images of the proof alone."""

    images: int
    verdict: Judgement
    cures: list[AppliedCure]
    # These are the candidate's figures on the same images, in its worse way of running.
    before: RunFigures
    # The two files were timed together, and this is the reference's time then.
    reference_milliseconds: float


class ChangedImage(Schema):
    image: str
    hash: str
    # It runs from 0, for the same decisions as the reference's, to 1.
    difference: float


class CompareSummary(RunSummary):
    """The contents of compare.json. docs/record.md describes each key."""

    settings: CompareIdentity
    verdict: Judgement
    # It is for the run that `worse_run` names.
    agreement: float
    reference: FileFigures
    candidate: FileFigures
    mended: Mended | None = None
    # This says why no file was written, if one was asked for.
    not_mended: str = ""
    # It is None if no cause was sought.
    diagnosis: Diagnosis | None = None
    findings: list[Finding]
    tolerance: float
    # These two are for the candidate's worse way of running, which this names.
    worse_run: RunName
    per_class: list[ClassChange]
    changed_images: list[ChangedImage]
    task: TaskName
    labelled: bool
    classes: list[str]
    threshold: float
    candidate_threshold: float
    # This many images were compared. The data has so many in each class that samples are balanced by.
    images: int
    class_sizes: list[int]
    reading: Reading | None
    notes: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def causes(self) -> list[Cause]:
        """The causes of the loss, the worst first."""
        return self.diagnosis.causes if self.diagnosis else []

    @property
    def words(self) -> Words:
        return TASKS[self.task].words_for(self.labelled)

    @property
    def worse_figures(self) -> RunFigures:
        """The candidate's figures in its worse way of running."""
        rounded = self.candidate.rounded
        return rounded if rounded and self.worse_run == "rounded" else self.candidate


@dataclass(frozen=True)
class CompareRecord:
    summary: CompareSummary
    # They hold every run, and have the column `run`.
    tables: Tables
    # Small JPEG files, by key.
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    def write(self, commit: Commit) -> None:
        """Writes the summary last, so that its presence vouches for the other files."""
        tables = self.tables
        by_name = {
            IMAGES: tables.images,
            DECISIONS: tables.decisions,
            DETECTIONS: tables.detections,
        }
        commit.tables(by_name)
        write_thumbnails(commit, self.pictures)
        commit.json(SUMMARY, self.summary)


class CompareFolder(RunFolder):
    marker = SUMMARY
    schema = CompareSummary
    files = (REPORT, IMAGES, DECISIONS, DETECTIONS, THUMBNAILS)
    other_run = "another comparison"

    def read(self) -> CompareRecord:
        """Raises InputError if the folder holds no comparison, or a damaged one."""
        if not self.holds_run:
            raise InputError(f"{self.path} holds no comparison. Give a comparison's folder.")
        try:
            summary = read_json(self.path / SUMMARY, CompareSummary)
            task = TASKS[summary.task]
            tables = Tables(
                self._table(IMAGES),
                self._table(DECISIONS) if task.has_decision_table else None,
                self._table(DETECTIONS) if task.decides_boxes else None,
            )
            return CompareRecord(summary, tables, read_thumbnails(self.path))
        except (ValueError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(
                f"The comparison in {self.path} is damaged ({error}). Run the same "
                "`weaklink compare` command again."
            ) from None

    def _table(self, name: str) -> pa.Table:
        return pq.ParquetFile(self.path / name).read()
