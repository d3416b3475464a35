"""What every task's grader does. It works on one image at a time, and runs no model.

A *target* is something that the labels say is there: an object, a label that is on, or a class's
region. With no labels, the clean decisions are the targets. An image's *credit*, from 0 to 1, is
how right the model is about it, and its *weight* is what that counts for among the images.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.tasks.measures import Measure

# A target, a decision, or a decision with the target that it is about.
CASE = np.dtype(
    [
        # Their numbers within the image. Either is -1 if there is none.
        ("decision", np.int32),
        ("target", np.int32),
        ("label", np.int32),
        ("prediction", np.int32),
        # The decision's score, how far that is from changing it, and what it leaves for the label.
        ("confidence", np.float64),
        ("margin", np.float64),
        ("label_probability", np.float64),
        # A detector's: the decision's box, or else the target's; and the target's, if there is one.
        ("box", np.float32, 4),
        ("label_box", np.float32, 4),
        # A segmenter's, as shares of the image: the class's pixels, where they and its mask's meet,
        # and both together. And whether those pixels are too few ever to flip.
        ("area", np.float64),
        ("intersection", np.float64),
        ("union", np.float64),
        ("is_too_small", bool),
    ]
)
# The IoUs at which COCO matches objects with labels.
MAP_IOUS = np.linspace(0.5, 0.95, 10)
# For mAP: an object of any score. At each of those IoUs, it is a hit, or lies in a crowd, or is false.
DETECTION = np.dtype(
    [
        ("class", np.int32),
        ("score", np.float32),
        ("is_hit", bool, len(MAP_IOUS)),
        ("is_ignored", bool, len(MAP_IOUS)),
    ]
)
# Scores are recalibrated by each pair of these, as a factor and a term of their log-odds.
SLOPES = (0.5, 1, 2)
OFFSETS = (-4, -3, -2, -1, 0, 1, 2)
# The share of labels that are taken to be noise, so that one wrong label decides nothing.
LABEL_NOISE = 0.01
# The lead in summed losses, in nats, by which one reading is clearly likelier than another.
CLEAR_LEAD = 6


@dataclass(frozen=True)
class Graded:
    cases: Array
    detections: Array = field(default_factory=lambda: np.empty(0, DETECTION))


@dataclass(frozen=True)
class Fit:
    """How well the decisions on some images fit their labels. Each array has a row for each image."""

    # [images, recalibrations], in about nats. The scores are recalibrated in several ways, so that
    # mere confidence decides nothing.
    losses: Array
    credits: Array
    weights: Array
    chances: Array

    def joined(self, other: "Fit") -> "Fit":
        return Fit(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def first(self, images: int) -> "Fit":
        return Fit(*(values[:images] for values in vars(self).values()))

    @property
    def least_losses(self) -> Array:
        """Each image's loss, under the recalibration that suits them all best."""
        return self.losses[:, self.losses.sum(axis=0).argmin()]

    @property
    def accuracy(self) -> float:
        return float(np.average(self.credits, weights=np.maximum(self.weights, 1e-9)))

    @property
    def chance(self) -> float:
        return float(np.average(self.chances, weights=np.maximum(self.weights, 1e-9)))


class Grader(ABC):
    # The field's usual figure for such a model, and what `measure` gives. Only a detector's differ.
    metric_name: str
    measure_name: str
    # Names the task's rule for a flip, if it has had more than one. Two rules' flips are never mixed.
    flip_rule = ""
    # The fewest images whose labels can tell two preprocessings apart.
    telling_images = 32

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

    def as_labels(self, found: Decisions) -> Decisions:
        """The clean decisions, standing in for labels."""
        return found

    @abstractmethod
    def grade(self, found: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        """Stand-ins are another run's decisions, so a detector's objects hold as they do in a sweep."""

    def cases(self, found: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Array:
        """The cases that `grade` gives, without the work that only the task's usual figure needs."""
        return self.grade(found, labels, are_stand_ins).cases

    @abstractmethod
    def about(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        """The label of each flip, and the target that it concerns or else -1."""

    @abstractmethod
    def measure(self, graded: Sequence[Graded]) -> Measure:
        """The figure by which two models are compared, over some images."""

    def metric(self, graded: Sequence[Graded]) -> float | None:
        """The usual figure, over some images. None if they have no target."""
        return self.measure(graded).value

    def fit(self, found: Sequence[Decisions], labels: Sequence[Decisions]) -> Fit:
        """How well some images' decisions fit their labels. It compares ways to read a model."""
        each = list(map(self.cases, found, labels))
        return Fit(
            losses=np.array(list(map(self.losses, found, labels))),
            credits=np.array(list(map(self.credit, each))),
            weights=np.array(list(map(self.weight, each))),
            chances=np.array(list(map(self.chance, each))),
        )

    def losses(self, found: Decisions, labels: Decisions) -> Array:
        """One image's row of `Fit.losses`. A grader has either this, or a `fit` of its own."""
        raise NotImplementedError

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

    def harms(
        self, flips: Array, groups: Array, cases: Array, labels: Array, targets: Array
    ) -> Array:
        """What each flip costs in credit times weight. Those of one suppression share a group."""
        was_found = np.isin(targets, cases["target"][is_found(cases)])
        is_lost = (flips["before"] == labels) & was_found
        is_gained = (flips["after"] == labels) & (targets >= 0) & ~was_found
        harms = is_lost.astype(np.float64) - is_gained
        # A suppression can flip one target in several ways, and loses it only once.
        changed = np.flatnonzero(harms)
        _, first = np.unique(
            groups[changed].astype(np.int64) << 32 | targets[changed], return_index=True
        )
        harms[np.delete(changed, first)] = 0
        return np.asarray(harms)


def new_cases(count: int) -> Array:
    cases = np.zeros(count, CASE)
    for name in ("decision", "target", "label", "prediction"):
        cases[name] = NOTHING
    for name in ("confidence", "margin", "label_probability"):
        cases[name] = np.nan
    cases["label_box"] = np.nan
    return cases


def joined(each: Sequence[Array]) -> tuple[Array, Array]:
    """From the cases, or the detections, of each image: the image of each row, and all the rows."""
    return np.repeat(np.arange(len(each)), [len(own) for own in each]), np.concatenate(each)


def targets_of(graded: Sequence[Graded]) -> tuple[Array, Array]:
    """The image and the class of each target."""
    images, cases = joined([image.cases for image in graded])
    return images[is_target(cases)], cases["label"][is_target(cases)]


def is_target(cases: Array) -> Array:
    return np.asarray(cases["target"] >= 0)


def is_found(cases: Array) -> Array:
    return np.asarray(is_target(cases) & (cases["prediction"] == cases["label"]))


def is_false(cases: Array) -> Array:
    """A decision about something that is not there."""
    return np.asarray((cases["label"] == NOTHING) & (cases["prediction"] != NOTHING))


def recalibrated(scores: Array) -> Array:
    """[scores] -> [recalibrations, scores]"""
    log_odds = special.logit(np.clip(scores.astype(np.float64), 0, 1))
    return np.array(
        [special.expit(slope * log_odds + offset) for slope in SLOPES for offset in OFFSETS]
    )
