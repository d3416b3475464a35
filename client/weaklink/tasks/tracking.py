"""Follow single decisions of the untouched model, while the image or the model is changed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from scipy import special

from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.schema import Box


@dataclass(frozen=True)
class Decision:
    """One thing that the untouched model says about one image."""

    # The row is the image's in the inputs, and the number is the decision's within that image.
    row: int
    number: int
    class_index: int
    # The service knows the decision by this number, when it is asked for a gradient.
    gradient_target: int
    # An object has a box, in fractions of the input. A decision about the whole image has none.
    box: Box | None = None


@dataclass(frozen=True)
class Outcome:
    """How a decision stands in one run of the model."""

    log_odds: float
    # The decision holds if the model still makes it.
    holds: bool
    # The rival is the best other class.
    rival: int
    rival_score: float

    @property
    def score(self) -> float:
        return float(special.expit(self.log_odds))


@dataclass(frozen=True)
class DecisionTracker(ABC):
    """A task has a subclass if its decisions can be explained one at a time."""

    model: Model

    @abstractmethod
    def decisions(self, inputs: Inputs) -> list[list[Decision]]:
        """List each image's decisions, the most confident first."""

    @abstractmethod
    def outcomes(
        self, inputs: Inputs, decisions: Sequence[Decision], off: Sequence[Channel] = ()
    ) -> list[list[Outcome]]:
        """Run copies of the decisions' image, with some channels suppressed: [copies, decisions]."""
