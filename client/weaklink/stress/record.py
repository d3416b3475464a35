"""A stress test on disk: stress.json, each image's outcome under each condition, and their folder."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import Field

from weaklink.audit.record import IMAGES
from weaklink.conditions.condition import Condition
from weaklink.data.schema import Reading
from weaklink.decisions import NOTHING_NAME, TaskName
from weaklink.errors import InputError
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.records.thumbnail_archive import THUMBNAILS, read_thumbnails, write_thumbnails
from weaklink.schema import Interval, OfClass, Schema
from weaklink.stress.carriers_schema import Carriers
from weaklink.stress.rerun import Argument
from weaklink.subject.record import RunIdentity, RunSummary
from weaklink.tasks import TASKS
from weaklink.tasks.words import Words

SUMMARY = "stress.json"
# The column `run` of images.parquet has this value for the unchanged images, and else a condition's key.
CLEAN = "clean"
# A condition comes from the camera and the scene, from the code around the model, or from the user.
Group = Literal["camera", "code", "own"]
# "unclear" says that the images are too few to tell.
Status = Literal["harmful", "unclear", "harmless"]
WORST_FIRST: tuple[Status, ...] = ("harmful", "unclear", "harmless")
# What a loss is of: the task's accuracy, its usual figure, its false decisions, or a class's recall.
Aspect = Literal["accuracy", "metric", "false", "class"]


class StressIdentity(RunIdentity):
    seed: int
    # The conditions that were asked for. It is empty for a default run. A folder's has its hash.
    conditions: list[str]


class ClassRecall(OfClass):
    """The share of one class's targets that the model finds."""

    targets: int
    recall: float
    # This is the class's AP, IoU or F1. A classifier has none.
    metric: float | None = None


class RunFigures(Schema):
    """How the model did on all the images, under one condition or under none."""

    # This is the task's own share that is right. With no labels, it is the agreement with the clean run.
    accuracy: float
    # This is the task's usual figure, which the summary's `metric_name` names. A classifier has none.
    metric: float | None = None
    # This counts the objects or labels that are not there, for a task that can have such.
    false: int | None = None
    per_class: list[ClassRecall]


class Loss(Schema):
    """How much worse one figure is under a condition than on the same images unchanged."""

    aspect: Aspect
    # False decisions are a share of the targets, and so rise. With no labels, close calls are left out.
    clean: float
    changed: float
    loss: float
    # This is the paired 95% interval of the loss.
    interval: Interval
    status: Status
    # It is set if the aspect is a class.
    class_index: int | None = None


class Absorber(OfClass):
    """The class, or nothing (-1), that the most of a condition's new errors go to."""

    errors: int
    of_errors: int


class ConditionFigures(RunFigures):
    """One condition, measured on every image of the test."""

    name: str
    strength: float | None
    group: Group
    # This is a noun phrase, such as "a 2-pixel blur".
    words: str
    status: Status
    # The first is the one that decides the status.
    losses: list[Loss]
    # Under a harmful condition, these classes clearly lose, the worst first.
    suffering: list[Loss] = Field(default_factory=list)
    # These are for the targets that are newly missed, and for the decisions that are newly false.
    absorber: Absorber | None = None
    false_class: Absorber | None = None
    # The model gave NaN or infinity on this many images, which count as wrong.
    not_finite: int = 0

    @property
    def key(self) -> str:
        """The condition as a user writes it, such as `blur=2`."""
        return str(Condition(self.name, self.strength))

    @property
    def overall_loss(self) -> float:
        """The largest loss over all the images, which one class's cannot be compared with."""
        return max(loss.loss for loss in self.losses if loss.aspect != "class")


class KindFigures(Schema):
    """One kind of condition, over its strengths. Each list starts with the mildest."""

    name: str
    group: Group
    title: str
    # This completes "Its strength is ...". It is empty if the kind has no strengths.
    unit: str = ""
    # These are the keys of its conditions, and of those among them that a costly test did not run in full.
    strengths: list[str]
    not_run: list[str] = Field(default_factory=list)
    # This is the key of the mildest one that is harmful, if any is.
    breaks_at: str | None = None


class HarmedImage(Schema):
    """An image that the leading condition harms."""

    image: str
    # A classifier gives these classes to it: unchanged, and under the condition.
    answers: tuple[int, int] | None = None
    # For another task, these are the classes of the targets that it loses, and of the false decisions
    # that it adds.
    lost: list[int] = Field(default_factory=list)
    added: list[int] = Field(default_factory=list)


class StressSummary(RunSummary):
    """The contents of stress.json. docs/record.md describes each key."""

    settings: StressIdentity
    # These are the names of the model's file, and of the data's file or folder if it has one.
    model: str
    data: str | None
    task: TaskName
    labelled: bool
    classes: list[str]
    # These name `accuracy` and `metric`.
    measure: str
    metric_name: str | None
    # Every condition ran on this many images. The data has so many in each class that samples are
    # balanced by.
    images: int
    class_sizes: list[int]
    # A loss up to this size is too small to matter.
    tolerance: float
    # This is the key of the mildest condition that does harm, if any does.
    leading: str | None
    clean: RunFigures
    conditions: list[ConditionFigures]
    # A costly test ran these conditions on only so many images. Each has its loss there, by its key.
    screened: dict[str, Loss]
    screened_images: int
    kinds: list[KindFigures]
    # Each kind that does not apply to this model or data has the reason here.
    skipped: dict[str, str]
    harmed_images: list[HarmedImage]
    # It is None if no harm was traced to channels.
    carriers: Carriers | None
    # They give the test's command line, with no conditions but the user's own.
    arguments: list[Argument]
    reading: Reading | None
    notes: list[str]

    @property
    def words(self) -> Words:
        return TASKS[self.task].words_for(self.labelled)

    @property
    def names(self) -> list[str]:
        """The names of the classes, and then the name of nothing, which the class -1 thus finds."""
        return [*self.classes, NOTHING_NAME]

    @property
    def by_key(self) -> dict[str, ConditionFigures]:
        return {condition.key: condition for condition in self.conditions}


@dataclass(frozen=True)
class StressRecord:
    summary: StressSummary
    # Each image has a row in each run, with `run`, `image`, `hash`, `weight` and `credit`. A
    # classifier's adds `label` and `prediction`, and a task that can have false decisions, `false`.
    images: pa.Table
    # Small JPEG files, by key.
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    def outcomes(self, run: str) -> pa.Table:
        """Gives the rows of CLEAN, or of a condition's key. Every run has the same images in order."""
        return self.images.filter(pc.field("run") == run)

    def write(self, commit: Commit) -> None:
        """Writes the summary last, so that its presence vouches for the other files."""
        commit.tables({IMAGES: self.images})
        write_thumbnails(commit, self.pictures)
        commit.json(SUMMARY, self.summary)


class StressFolder(RunFolder):
    marker = SUMMARY
    schema = StressSummary
    files = (REPORT, IMAGES, THUMBNAILS)
    other_run = "another stress test"

    def saved_images(self) -> int:
        """Counts the images of the test that the folder holds."""
        return read_json(self.path / SUMMARY, StressSummary).images

    def read(self) -> StressRecord:
        """Raises InputError if the folder holds no stress test, or a damaged one."""
        if not self.holds_run:
            raise InputError(f"{self.path} holds no stress test. Give a stress test's folder.")
        try:
            summary = read_json(self.path / SUMMARY, StressSummary)
            images = pq.ParquetFile(self.path / IMAGES).read()
            return StressRecord(summary, images, read_thumbnails(self.path))
        except (ValueError, OSError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise InputError(
                f"The stress test in {self.path} is damaged ({error}). Run the same "
                "`weaklink stress` command again."
            ) from None
