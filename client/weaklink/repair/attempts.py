"""What any way of repairing aims for, and how its attempts are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from weaklink.arrays import Array
from weaklink.export import Gains
from weaklink.model import Model
from weaklink.repair.record import LEAST_RECOVERY
from weaklink.repair.samples import Logs, RepairImages, Samples
from weaklink.statistics import cautious_loss

# The objective is this times the failures' cross-entropy, plus the ordinary images' KL divergence
# from the untouched model, plus the penalty times all that is taken from the gains.
FAILURE_WEIGHT = 0.3
PENALTY = 0.01
# A sound model gives about this share of failures their wrong answer too, as its ordinary errors.
ORDINARY_ERRORS = 0.04
MOSTLY_MENDED = 2.5 * ORDINARY_ERRORS
# When attempts are compared, one more channel counts as this much divergence.
CHANNEL_PRICE = 2e-4
# A change to many channels costs fresh images about this much accuracy for each unit of divergence.
LOSS_PER_DIVERGENCE = 0.75


@dataclass(frozen=True)
class Attempt:
    """Some gains, and what they do on the fitted images."""

    gains: Gains
    # Each group of the failures has this share left. `Baseline.shares_left` says what that means.
    left: Sequence[float]
    # Whether it mends enough of them to be worth a proof.
    helps: bool
    cross_entropy: float
    # The divergence from the untouched model is on the ordinary images, with any shortcut covered.
    divergence: float
    # The ordinary images lose this accuracy as they come, which is what the budget bounds.
    measured_loss: float
    # These two losses add a margin for other images. The second has any shortcut covered.
    loss: float
    covered_loss: float

    @property
    def channels(self) -> int:
        return sum(int(np.sum(gains != 1)) for gains in self.gains.values())

    @property
    def unchanged(self) -> float:
        return overall(self.left)

    @property
    def mends_most(self) -> bool:
        return self.unchanged <= MOSTLY_MENDED

    def is_ample(self, budget: float) -> bool:
        """Say whether the attempt is so good that the search can stop.

        A few hundred images measure accuracy poorly, so the divergence must be small too.
        """
        return self.mends_most and max(self.loss, self.divergence) <= budget

    def misfit(self, failure_weight: float = FAILURE_WEIGHT) -> float:
        """The objective, without its penalty."""
        return failure_weight * self.cross_entropy + self.divergence

    @property
    def demerit(self) -> float:
        """A score for the attempts that the budget allows, where lower is better."""
        unchanged = max(self.unchanged, ORDINARY_ERRORS)
        return unchanged + self.divergence + CHANNEL_PRICE * self.channels


@dataclass(frozen=True)
class Baseline:
    """The fitted images, with the untouched model's log-probabilities for them."""

    images: RepairImages
    logs: Logs
    # An attempt helps if it leaves at most this share of the failures.
    most_left: ClassVar[float] = 0.5

    def attempt(self, gains: Gains, changed: Logs) -> Attempt:
        """Score some gains by the log-probabilities that the model gives with them."""
        is_right = self.images.ordinary.is_right
        before = is_right(self.logs.ordinary)
        after = is_right(changed.ordinary)
        failures = self.images.failures
        left = self.shares_left(changed.failures)
        return Attempt(
            gains,
            left=left,
            helps=overall(left) <= self.most_left and failures.accuracy(changed.failures) > 0,
            cross_entropy=failures.cross_entropy(changed.failures),
            divergence=divergence(self.logs.covered, changed.covered),
            measured_loss=float(before.mean() - after.mean()),
            loss=cautious_loss(before, after),
            covered_loss=cautious_loss(is_right(self.logs.covered), is_right(changed.covered)),
        )

    @property
    def groups(self) -> list[Array]:
        """The rows of the failures, in a group for each cause that is known to be separate."""
        return [np.arange(len(self.images.failures))]

    def shares_left(self, failure_logs: Array) -> list[float]:
        """Measure the share of each group of the failures that still gets its wrong answer."""
        is_left = failure_logs.argmax(axis=1) == self.logs.failures.argmax(axis=1)
        return [float(is_left[rows].mean()) for rows in self.groups]


class ShortcutsBaseline(Baseline):
    """Its failures were made by an audit's shortcuts, and each class's shortcut is a cause of its own."""

    @property
    def groups(self) -> list[Array]:
        answers = self.logs.failures.argmax(axis=1)
        return [np.flatnonzero(answers == answer) for answer in np.unique(answers)]


class ConditionBaseline(Baseline):
    """Its failures are followed by the images that the conditions leave right.

    A condition has no one wrong answer to end, and a repair can break as many images as it mends. So
    what counts is how many of all these images are wrong.
    """

    most_left = 1 - LEAST_RECOVERY

    def attempt(self, gains: Gains, changed: Logs) -> Attempt:
        # The fit is taught these images' labels, so their own accuracy flatters it.
        attempt = super().attempt(gains, changed)
        return replace(attempt, loss=max(attempt.loss, LOSS_PER_DIVERGENCE * attempt.divergence))

    def shares_left(self, failure_logs: Array) -> list[float]:
        is_right = self.images.failures.is_right
        wrong_before = np.sum(~is_right(self.logs.failures))
        return [float(np.sum(~is_right(failure_logs)) / max(wrong_before, 1))]


def baseline_of(samples: Samples, model: Model) -> Baseline:
    """Run the untouched model on the fitted images, and judge attempts as their failures' source asks."""
    logs = samples.fitted.logs(lambda sample: sample.logs(model))
    if samples.proving.changed:
        return ConditionBaseline(samples.fitted, logs)
    return (ShortcutsBaseline if samples.are_pasted else Baseline)(samples.fitted, logs)


def overall(shares_left: Sequence[float]) -> float:
    """Join the groups' shares as a root mean square, so that two mended groups cannot hide a third."""
    return float(np.sqrt(np.mean(np.square(shares_left))))


def divergence(before: Array, after: Array) -> float:
    """The mean KL divergence between two models' log-probabilities [images, classes]."""
    return float((np.exp(before) * (before - after)).sum(axis=1).mean())


def best_attempt(attempts: Sequence[Attempt], budget: float) -> Attempt:
    """Choose the best attempt that mends anything and keeps the budget with its margin.

    Failing that, it is the cheapest that may yet keep the budget. If none can, it is the best at any
    price, so that the user learns what mending the fault costs.
    """
    mending = [each for each in attempts if each.helps] or attempts
    within = [attempt for attempt in mending if attempt.loss <= budget]
    near = [attempt for attempt in mending if attempt.measured_loss <= budget]
    if near and not within:
        return min(near, key=lambda attempt: attempt.loss)
    return min(within or mending, key=lambda attempt: attempt.demerit)


def loss_of_a_fuller_repair(attempts: Sequence[Attempt], chosen: Attempt) -> float | None:
    """Say what it costs to mend clearly more of the failures, if the budget ruled that out."""
    fullest = best_attempt(attempts, budget=1)
    leaves_far_fewer = fullest.unchanged <= chosen.unchanged - LEAST_RECOVERY
    is_fuller = leaves_far_fewer or (fullest.mends_most and not chosen.mends_most)
    return fullest.loss if is_fuller and fullest.loss > chosen.loss else None
