"""What an untouched model answered on some images, in the form that the rules read.

Nothing here needs a sweep, or knows of a record. An audit and a comparison each have a subclass.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.confusion import weights
from weaklink.data.labels.lookup import Class, class_index, class_or_nothing
from weaklink.decisions import NOTHING, NOTHING_NAME, TaskName
from weaklink.gate.bounds import StratifiedShare
from weaklink.gate.pairing import Pairing
from weaklink.statistics import effective_size
from weaklink.tasks import TASKS
from weaklink.tasks.cases import Graded
from weaklink.tasks.measures import Measure


@dataclass(frozen=True)
class Terms:
    """The words for a kind of record, and for the two models that it sets side by side."""

    record: str
    # The command that makes such a record, as a sentence opens with it.
    verb: str
    baseline: str
    # The headers of a table's columns for the baseline, and for the model that is judged.
    sides: tuple[str, str]
    # These follow a noun in such headers, as in "Images before".
    whens: tuple[str, str]


@dataclass(frozen=True)
class Sample:
    """Some images of a larger set, or the targets in them."""

    table: pa.Table
    # The class that each row was sampled in.
    labels: Array
    # How many rows the larger set has in each class and, last, how many of an unknown class.
    sizes: Array

    def __len__(self) -> int:
        return len(self.table)

    @property
    def total(self) -> int:
        return int(self.sizes.sum())

    @property
    def is_complete(self) -> bool:
        return len(self) >= self.total

    def column(self, name: str) -> Array:
        return np.asarray(self.table[name].to_numpy())

    @cached_property
    def hashes(self) -> Array:
        """Another audit of the same data knows each row's image by this hash."""
        return self.column("hash")

    def paired_with(self, new: "Sample", renumbered: Array | None = None) -> Pairing:
        """Pairs these images with a later audit's. `renumbered` leads to its classes, if it has any."""
        labels = self.labels if renumbered is None else renumbered[self.labels]
        return Pairing.of((self.hashes, new.hashes), (labels, new.labels), new.sizes[:-1])

    def share(self, events: Array) -> StratifiedShare:
        """Estimates the share of the larger set that shows an event, from a flag for each row."""
        count = len(self.sizes)
        seen = np.bincount(self.labels, minlength=count)
        return StratifiedShare(self.sizes, seen, np.bincount(self.labels, events, count))

    def weighted_share(self, amounts: Array) -> StratifiedShare:
        """Estimates a share of the images' summed weights. Unequal weights make a sample worth less."""
        image_weights = weights.weights_of(self.table)
        if (image_weights == 1).all():
            return self.share(amounts)
        seen = len(self)
        if image_weights.any() and not self.is_complete:
            seen = max(int(effective_size(image_weights)), 1)
        size = math.ceil(seen * self.total / len(self))
        rate = min(amounts.sum() / max(image_weights.sum(), 1), 1)
        return StratifiedShare(np.array([size]), np.array([seen]), np.array([rate * seen]))


class CleanEvidence(ABC):
    """A model's graded answers, in one way of running it."""

    terms: ClassVar[Terms]
    # The tables mark this way's rows with this value of `as_shipped`.
    as_shipped: bool
    # A finding about this way of running the model opens with the first words. The second complete
    # "These figures are for the model ...". Both are empty for the usual way.
    opening = ""
    manner = ""

    def __init__(
        self, task: TaskName, classes: list[str], thresholds: tuple[float, float], is_labelled: bool
    ) -> None:
        self.task = TASKS[task]
        self.classes = classes
        # The class -1 finds the name of nothing here.
        self.names = [*classes, NOTHING_NAME]
        self.grader = self.task.grader_type(len(classes), *thresholds)
        self.is_labelled = is_labelled
        self.is_stratified = self.task.is_stratified(is_labelled)
        self.words = self.task.words_for(is_labelled)

    @property
    @abstractmethod
    def ways(self) -> Sequence["CleanEvidence"]:
        """This way of running the model, and then any other that can give other answers."""

    @property
    @abstractmethod
    def images(self) -> Sample:
        """All the images that were predicted."""

    @property
    @abstractmethod
    def _decisions(self) -> pa.Table:
        """This way's rows of decisions.parquet, for a task that has such a table."""

    @property
    @abstractmethod
    def _detections(self) -> pa.Table | None:
        """The rows of detections.parquet, if there is one."""

    @property
    def evaluated(self) -> Sample:
        """The images that accuracy is judged on."""
        return self.images

    @property
    def recorded_metric(self) -> float | None:
        """The task's usual figure on all the images, for a record that may hold only that total."""
        return None

    @property
    def recorded_ious(self) -> dict[int, tuple[float, int]]:
        """Each class's IoU and the count of its images, for a record that may hold only those."""
        return {}

    def class_number(self, wanted: Class) -> int:
        """Finds the index of a class. "nothing" is -1, for a task that may decide nothing."""
        find = class_or_nothing if self.task.may_decide_nothing else class_index
        return find(self.classes, wanted)

    def wrong_share(self, images: Sample) -> StratifiedShare:
        """Estimates what the task's accuracy falls short of 1, from some images."""
        table = images.table
        return images.weighted_share((1 - weights.credits_of(table)) * weights.weights_of(table))

    def targets(self, images: Sample) -> Sample:
        """Lists the targets in some images, each with its `label` and its `prediction`."""
        if self.is_stratified:
            return images
        table = images.table
        if self.task.has_decision_table:
            is_wanted = pc.field("split").isin(table["split"].unique()) & (pc.field("target") >= 0)
            order = [(name, "ascending") for name in ("split", "image", "target")]
            table = self._decisions.filter(is_wanted).sort_by(order)
        labels = table["label"].to_numpy()
        sizes = np.bincount(labels, minlength=len(self.classes))
        # The images that were not predicted hold targets too.
        per_image = max(len(table) / max(len(images), 1), 1)
        unknown = math.ceil((images.total - len(images)) * per_image)
        return Sample(table, labels, np.append(sizes, unknown))

    def measure(self, images: Sample) -> tuple[Measure, Array] | None:
        """Gives the task's figure on some images, and their hashes. It is None if only a total is kept."""
        graded = self.graded(images)
        return graded and (self.grader.measure(graded[0]), graded[1])

    def graded(self, images: Sample) -> tuple[list[Graded], Array] | None:
        """Reads back some images' grading, with their hashes. It is None if only a total is kept."""
        detections = self._detections
        if not self.task.changes.can_measure(self._decisions, detections):
            return None
        # Objects with equal scores rank in the order of their images, which must not follow the split.
        table = images.table.select(["image", "split", "hash"]).sort_by("image")
        graded = stored_decisions.read_graded(table, self._decisions, detections, self.as_shipped)
        return graded, table["hash"].to_numpy()

    @property
    def false_cases(self) -> pa.Table:
        """The decisions about things that are not there."""
        return self._decisions.filter(pc.field("label") == NOTHING)

    def counts_by_image(self, cases: pa.Table) -> Array:
        """Counts the cases that each of `images` has."""
        # Copies of an image have the same count, so any one of them serves.
        copies = cases.group_by(["hash", "image", "split"]).aggregate([([], "count_all")])
        counts = dict(zip(copies["hash"].to_pylist(), copies["count_all"].to_pylist(), strict=True))
        return np.array([counts.get(image, 0) for image in self.images.hashes], float)
