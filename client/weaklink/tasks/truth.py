"""The labels of the data in terms of the model's own classes, and their check against its decisions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from weaklink.arrays import Array
from weaklink.data.schema import Preprocessing
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.remote.info import ModelInfo
from weaklink.tasks.fit import CLEAR_LEAD
from weaklink.tasks.grader import Grader

NAME_THE_CLASSES = "List the model's class names, in the order of its outputs, in a --classes file"
# The share of its lead over chance that a model must have, for its labels to choose its preprocessing.
LEAST_LEAD = 0.05

# Runs the model on some rows of the data. Boxes come back in fractions of the images.
Decide = Callable[[Sequence[int]], list[Decisions]]


@dataclass(frozen=True)
class LabelCheck:
    """What it takes to check labels against a model's decisions on a sample of the data."""

    info: ModelInfo
    grader: Grader
    # The sample, and the other rows in the order in which to use them.
    rows: list[int]
    spare_rows: Array
    preprocessing: Preprocessing | None
    decide: Decide
    # Names that preprocessing in a message.
    tried: str
    trusts_labels: bool
    reporter: Reporter
    # Whether neither the user nor a file stated the scaling; and the others that were tried.
    is_guessed: bool = False
    rivals: Sequence[Decide] = ()


@dataclass(frozen=True)
class GroundTruth(ABC):
    """One way to take the labels. Where the order of the classes is open, there are several."""

    # The name of each of the model's classes.
    names: list[str]
    # Completes "Classes: ...".
    description: str

    # What to do if the decisions show the labels to be wrong.
    advice: ClassVar[str] = NAME_THE_CLASSES

    @abstractmethod
    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        """What the model should decide. Boxes are in fractions of the image, and masks fit its output."""

    @abstractmethod
    def identity(self) -> object:
        """All that the labels say, in a form that JSON can hold."""

    def class_of_each(self) -> Array | None:
        """Each image's class, if the labels give it exactly one."""
        return None

    def mask_values(self) -> dict[str, int] | None:
        """The class of each value in the masks, or NOTHING if it is void. Other labels have none."""
        return None

    def require_fitting(self, ids: Sequence[str], sizes: Sequence[tuple[int, ...]]) -> None:  # noqa: B027
        """Raises InputError if the labels were not made for images of these sizes."""

    def misfit(
        self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]
    ) -> float:
        """How badly these fit the decisions on some images, in about nats. It compares orders."""
        return float(grader.fit(found, labels).least_losses.sum())

    def fault(self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]) -> str:
        """Says how the decisions show the labels to be wrong. It is empty if they do not."""
        return ""

    @classmethod
    def borne_out(cls, ways: Sequence[Self], check: LabelCheck) -> Self:
        """Picks the way that the decisions favour. Raises InputError if they show it to be wrong."""
        grader = check.grader
        found = check.decide(check.rows)
        labels = [[way.of(row, check.preprocessing) for row in check.rows] for way in ways]
        misfits = [way.misfit(grader, found, own) for way, own in zip(ways, labels, strict=True)]
        first, *others = np.argsort(misfits, kind="stable").tolist()
        best = ways[int(first)]
        fit = grader.fit(found, labels[first])

        if fault := best.fault(grader, found, labels[first]):
            if not check.trusts_labels:
                raise InputError(
                    f"Classes: {best.description}. {fault}. Check the labels and the preprocessing "
                    f"({check.tried}). {best.advice}. To go on regardless, pass --trust-labels."
                )
            check.reporter.warn(f"{fault}.")
        elif fit.chance < 1 and fit.accuracy - fit.chance <= LEAST_LEAD * (1 - fit.chance):
            poor = (
                f"With {check.tried}, the model does no better on {len(found)} images than one "
                "that ignores them."
            )
            if check.is_guessed and not check.trusts_labels:
                raise InputError(
                    f"{poor} Nor does it with any other preset. Check the labels, or give the "
                    "scaling of its training with --scale, --mean and --std."
                )
            check.reporter.warn(poor)
        if others and misfits[others[0]] - misfits[first] < CLEAR_LEAD and not check.trusts_labels:
            raise InputError(
                f"The decisions on {len(found)} images cannot tell two class orders apart: "
                f"{best.description}, or {ways[others[0]].description}. {NAME_THE_CLASSES}."
            )
        return best
