"""One run's tables, in the form that the gate's statistics read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, TaskName
from weaklink.gate.clean_evidence import CleanEvidence, Sample
from weaklink.paired.tables import Tables
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject


@dataclass(frozen=True)
class Basis:
    """What all the runs on some images have in common."""

    task: TaskName
    classes: list[str]
    thresholds: tuple[float, float]
    # If it is false, the reference run's decisions are the labels.
    is_labelled: bool
    # The images stand for data with this many in each class that samples are balanced by.
    class_sizes: list[int]

    @property
    def same_numbers(self) -> Array:
        """Leads from each class, and from nothing, to itself, since all runs number them alike."""
        return np.append(np.arange(len(self.classes)), NOTHING)


def basis_of(
    subject: Subject, data: Prepared, rows: Array | None = None, by_labels: bool = True
) -> Basis:
    """Describes runs that stand for all the data, or for some rows alone."""
    is_labelled = data.is_labelled and by_labels
    strata = data.strata if is_labelled else np.zeros_like(data.strata)
    info = subject.model.info
    sizes = np.bincount(strata if rows is None else strata[rows], minlength=info.classes)
    thresholds = info.threshold, info.candidate_threshold
    return Basis(subject.task.name, subject.names, thresholds, is_labelled, sizes.tolist())


class RunEvidence(CleanEvidence):
    """The graded answers of one run."""

    as_shipped = True

    def __init__(self, basis: Basis, tables: Tables) -> None:
        super().__init__(basis.task, basis.classes, basis.thresholds, basis.is_labelled)
        self._class_sizes = basis.class_sizes
        self.tables = tables

    @property
    def ways(self) -> Sequence["RunEvidence"]:
        return [self]

    @cached_property
    def images(self) -> Sample:
        table = self.tables.images
        labels = table["label"].to_numpy() if self.is_stratified else np.zeros(len(table), int)
        return Sample(table, labels, np.append(self._class_sizes, 0))

    @property
    def _decisions(self) -> pa.Table:
        assert self.tables.decisions is not None
        return self.tables.decisions

    @property
    def _detections(self) -> pa.Table | None:
        return self.tables.detections

    @property
    def has_targets(self) -> bool:
        return len(self.targets(self.images)) > 0

    @property
    def share_right(self) -> float:
        """The task's accuracy or, with no labels, the agreement with the reference run."""
        return 1 - self.wrong_share(self.images).estimate
