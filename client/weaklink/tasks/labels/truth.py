"""The labels of a detector, a segmenter or a multi-label model, in the model's own classes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from weaklink.data.schema import Preprocessing
from weaklink.decisions import Decisions
from weaklink.subject.label_checks import ADVICE
from weaklink.tasks.grader import Grader


@dataclass(frozen=True)
class GroundTruth(ABC):
    """One way to take the labels. Where the order of the classes is open, there are several."""

    # One for each of the model's classes.
    names: list[str]
    # Completes "Classes: ...".
    description: str

    # What to do if the decisions show the labels to be wrong.
    advice: ClassVar[str] = ADVICE

    @abstractmethod
    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        """What the model should decide. Boxes are in fractions of the image, and masks fit its output."""

    @abstractmethod
    def identity(self) -> object:
        """All that the labels say, as JSON."""

    def mask_values(self) -> dict[str, int] | None:
        """For masks: the class of each value, or NOTHING if it is void."""
        return None

    def misfit(
        self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]
    ) -> float:
        """How badly these fit the decisions on some images, in about nats. It compares orders."""
        return float(np.sum(list(map(grader.losses, found, labels)), axis=0).min())

    @abstractmethod
    def fault(self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]) -> str:
        """Says how the decisions show the labels to be wrong. Empty if they do not."""
