"""A grader compares a model's decisions with the labels, and says what each flip costs.

Each task has one, and it runs no model. A task writes the methods that take one image. The methods
that take many images call those in turn, unless the task can do them all at once.
`tasks.cases` defines the terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import Decisions
from weaklink.inputs import Inputs
from weaklink.tasks.cases import OUTCOME, Graded, is_found, is_target, joined
from weaklink.tasks.fit import Fit
from weaklink.tasks.measures import Measure


class LabelledData(Protocol):
    """What grading needs of the prepared data. `subject.prepared.Prepared` describes each member."""

    @property
    def inputs(self) -> Inputs: ...

    @property
    def labels(self) -> Array: ...

    def targets(self, row: int, clean: Decisions, /) -> Decisions: ...

    def grade(self, row: int, decisions: Decisions, targets: Decisions, /) -> Graded: ...

    def cases(self, row: int, decisions: Decisions, targets: Decisions, /) -> Array: ...

    def boxes_in_image(self, row: int, boxes: Array, /) -> Array: ...

    def regions(self, rows: Array, /) -> Array | None: ...


@dataclass(frozen=True)
class GradedFlips:
    """The grading of some images, and of the flips that suppressions caused in them."""

    # Each image has an OUTCOME.
    outcomes: Array
    # Each flip has a label, a harm as `Grader.harms` gives it, and a box in fractions of its image.
    labels: Array
    harms: Array
    boxes: Array


class Grader(ABC):
    # These name the figures that `metric` and `measure` give. Only a detector's differ. They are
    # empty if the task's usual figure is its accuracy, and the grader then has no `measure`.
    metric_name = ""
    measure_name = ""
    # This names the rule for a flip, if the task has had several. Two rules' flips are never mixed.
    flip_rule = ""
    # It takes the labels of this many images to tell two preprocessings apart.
    telling_images = 32
    # An image can be partly right. Otherwise its credit is 0 or 1.
    gives_partial_credit = True

    def __init__(
        self,
        classes: int,
        threshold: float = 0,
        candidate_threshold: float = 0,
        are_probabilities: bool = False,
    ) -> None:
        self.classes = classes
        self._threshold = threshold
        self._candidate_threshold = candidate_threshold
        self._are_probabilities = are_probabilities

    # One image.

    def as_labels(self, clean: Decisions) -> Decisions:
        """Turns an image's clean decisions into labels, for data that has none."""
        return clean

    @abstractmethod
    def grade(self, decisions: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        """Matches an image's decisions with its labels.

        `are_stand_ins` says that the labels came from `as_labels`. A detector's object then holds
        down to the candidate threshold, as it does in a sweep.
        """

    def cases(self, decisions: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Array:
        """Gives the CASEs of `grade`, without the work that only mAP needs."""
        return self.grade(decisions, labels, are_stand_ins).cases

    def weight(self, cases: Array) -> float:
        return float(is_target(cases).sum())

    def credit(self, cases: Array) -> float:
        targets = is_target(cases).sum()
        return float(is_found(cases).sum() / targets) if targets else 1.0

    def chance(self, cases: Array) -> float:
        """The credit of a model that ignores the image."""
        return 0.0

    def least_credit(self, cases: Array) -> float:
        """The credit that is left once suppressions have broken the model."""
        return self.chance(cases)

    def flip_targets(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        """Returns each flip's label, and the target that it concerns. Either may be NOTHING.

        A grader has either this, or a `grade_flips` of its own.
        """
        raise NotImplementedError

    def harms(
        self, flips: Array, suppressions: Array, cases: Array, labels: Array, targets: Array
    ) -> Array:
        """Says what each flip costs its image, in credit times weight. A gain is negative."""
        was_found = np.isin(targets, cases["target"][is_found(cases)])
        is_lost = (flips["before"] == labels) & was_found
        is_gained = (flips["after"] == labels) & (targets >= 0) & ~was_found
        harms = is_lost.astype(np.float64) - is_gained
        # A suppression can flip one target in several ways, and loses it only once.
        changed = np.flatnonzero(harms)
        pairs = suppressions[changed].astype(np.int64) << 32 | targets[changed]
        _, first = np.unique(pairs, return_index=True)
        harms[np.delete(changed, first)] = 0
        return np.asarray(harms)

    def losses(self, decisions: Decisions, labels: Decisions) -> Array:
        """Gives one image's row of `Fit.losses`. A grader has either this, or a `fit` of its own."""
        raise NotImplementedError

    # Many images. `rows` are their rows in the data, and `clean` the untouched model's decisions.

    def grade_images(
        self,
        data: LabelledData,
        rows: Array,
        decisions: Sequence[Decisions],
        clean: Sequence[Decisions],
    ) -> tuple[Array, dict[int, Graded]]:
        """Returns each image's OUTCOME, and by row the grading that an OUTCOME cannot hold."""
        graded = {
            row: data.grade(row, decided, data.targets(row, untouched))
            for row, decided, untouched in zip(rows.tolist(), decisions, clean, strict=True)
        }
        return self._outcomes(rows, [image.cases for image in graded.values()]), graded

    def all_cases(self, outcomes: Array, graded: dict[int, Graded]) -> tuple[Array, Array]:
        """Joins what `grade_images` gave into one table. Returns each CASE's row, and the CASEs."""
        images, cases = joined([graded[row].cases for row in outcomes["row"].tolist()])
        return outcomes["row"][images], cases

    def decisions_in(self, outcomes: Array) -> list[Decisions] | None:
        """Recovers the decisions from their OUTCOMEs. Returns None if those do not hold them."""
        return None

    def grade_flips(
        self,
        data: LabelledData,
        rows: Array,
        clean: Sequence[Decisions],
        flips: Array,
        suppressions: Array,
    ) -> GradedFlips:
        """Grades the flips that the service gave. `suppressions` numbers the cause of each flip."""
        flips = flips.copy()
        flip_labels = np.zeros(len(flips), int)
        harms = np.zeros(len(flips))
        by_image = []
        places_by_image = places_of_each(flips["image"], len(rows))
        for row, decisions, places in zip(rows.tolist(), clean, places_by_image, strict=True):
            labels = data.targets(row, decisions)
            cases = data.cases(row, decisions, labels)
            by_image.append(cases)
            flips["box"][places] = data.boxes_in_image(row, flips["box"][places])
            flip_labels[places], targets = self.flip_targets(flips[places], cases, labels)
            harms[places] = self.harms(
                flips[places], suppressions[places], cases, flip_labels[places], targets
            )
        return GradedFlips(self._outcomes(rows, by_image), flip_labels, harms, flips["box"])

    def _outcomes(self, rows: Array, cases_by_image: Sequence[Array]) -> Array:
        outcomes = np.zeros(len(rows), OUTCOME)
        outcomes["row"] = rows
        outcomes["weight"] = list(map(self.weight, cases_by_image))
        outcomes["credit"] = list(map(self.credit, cases_by_image))
        outcomes["chance"] = list(map(self.least_credit, cases_by_image))
        return outcomes

    def count_changes(self, decisions: Sequence[Decisions], clean: Sequence[Decisions]) -> int:
        """Counts the decisions in which another run differs from the clean one."""
        changes = 0
        for decided, untouched in zip(decisions, clean, strict=True):
            cases = self.cases(decided, self.as_labels(untouched), are_stand_ins=True)
            changes += int(np.sum(cases["label"] != cases["prediction"]))
        return changes

    def mistakes(self, rows: Array, cases: Array) -> Array:
        """Lists the (label, prediction) of each missed target, once for each image: [mistakes, 2].

        Mistakes that are equally frequent are reported in this order.
        """
        triples = np.column_stack([rows, cases["label"], cases["prediction"]])
        return np.unique(triples[is_target(cases) & ~is_found(cases)], axis=0)[:, 1:]

    def class_ious(self, cases: Array) -> Array:
        """Gives each class's IoU over all these cases. It is NaN for a class with no pixels."""
        return np.full(self.classes, np.nan)

    def measure(self, graded: Sequence[Graded]) -> Measure:
        """Builds the figure by which two models are compared, over some images."""
        raise NotImplementedError

    def usual_measure(self, graded: Sequence[Graded]) -> Measure:
        """Builds the field's usual figure, over some images."""
        return self.measure(graded)

    def metric(self, graded: Sequence[Graded]) -> float | None:
        """Gives the field's usual figure over some images, or None if they have no target."""
        return self.usual_measure(graded).value

    def fit(self, decisions: Sequence[Decisions], labels: Sequence[Decisions]) -> Fit:
        """Says how well some images' decisions fit their labels."""
        by_image = list(map(self.cases, decisions, labels))
        return Fit(
            losses=np.array(list(map(self.losses, decisions, labels))),
            credits=np.array(list(map(self.credit, by_image))),
            weights=np.array(list(map(self.weight, by_image))),
            chances=np.array(list(map(self.chance, by_image))),
        )


def places_of_each(groups: Array, count: int) -> list[Array]:
    """Lists the places at which each of the numbers from 0 to `count` - 1 occurs."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.searchsorted(groups[order], np.arange(1, count)))
