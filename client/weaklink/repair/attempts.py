"""What any way of repairing aims for, and how its attempts are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.export import Gains
from weaklink.repair.samples import OrdinaryLogs, Samples
from weaklink.statistics import cautious_loss

# The objective is this times the failures' cross-entropy, plus the ordinary images' KL divergence
# from the untouched model, plus the penalty times all that is taken from the gains.
FAILURE_WEIGHT = 0.3
PENALTY = 0.01
# A sound model gives about this share of failures their wrong answer too, as its ordinary errors.
ORDINARY_ERRORS = 0.04
# Among attempts, what one more channel counts as, in divergence.
CHANNEL_PRICE = 2e-4


@dataclass(frozen=True)
class Attempt:
    """On the images that may be fitted."""

    gains: Gains
    # The shares of the failures that are right, and that still get their wrong answer.
    fixed: float
    unchanged: float
    cross_entropy: float
    # On the ordinary images with any shortcut covered.
    divergence: float
    # The accuracy lost on the ordinary images as they come, which is what the budget bounds.
    measured_loss: float
    # The same with a margin for other images; and that, with any shortcut covered.
    loss: float
    covered_loss: float

    @property
    def channels(self) -> int:
        return sum(int(np.sum(own < 1)) for own in self.gains.values())

    @property
    def mends_most(self) -> bool:
        return self.unchanged <= 2.5 * ORDINARY_ERRORS

    def is_ample(self, budget: float) -> bool:
        """A few hundred images measure accuracy poorly, so the divergence must be small too."""
        return self.mends_most and max(self.loss, self.divergence) <= budget

    @property
    def misfit(self) -> float:
        return FAILURE_WEIGHT * self.cross_entropy + self.divergence

    @property
    def demerit(self) -> float:
        """Among attempts that the budget allows, the one with the least is the best."""
        unchanged = max(self.unchanged, ORDINARY_ERRORS)
        return unchanged + self.divergence + CHANNEL_PRICE * self.channels


@dataclass(frozen=True)
class Baseline:
    """The untouched model's log-probabilities for the images that may be fitted."""

    samples: Samples
    failures: Array
    ordinary: OrdinaryLogs

    def attempt(self, gains: Gains, failures: Array, ordinary: OrdinaryLogs) -> Attempt:
        """From the changed model's log-probabilities."""
        answers = failures.argmax(axis=1)
        was_right = self._is_right(self.ordinary.as_they_come)
        is_right = self._is_right(ordinary.as_they_come)
        return Attempt(
            gains,
            fixed=float(np.mean(answers == self.samples.failures.labels)),
            unchanged=float(np.mean(answers == self.failures.argmax(axis=1))),
            cross_entropy=self.cross_entropy(failures),
            divergence=divergence(self.ordinary.covered, ordinary.covered),
            measured_loss=float(was_right.mean() - is_right.mean()),
            loss=cautious_loss(was_right, is_right),
            covered_loss=cautious_loss(
                self._is_right(self.ordinary.covered), self._is_right(ordinary.covered)
            ),
        )

    def _is_right(self, logs: Array) -> Array:
        return np.asarray(logs.argmax(axis=1) == self.samples.ordinary.labels)

    def cross_entropy(self, failures: Array) -> float:
        return float(-failures[np.arange(len(failures)), self.samples.failures.labels].mean())


def divergence(before: Array, after: Array) -> float:
    """The mean KL divergence, from log-probabilities [images, classes]."""
    return float((np.exp(before) * (before - after)).sum(axis=1).mean())


def best_attempt(attempts: Sequence[Attempt], budget: float) -> Attempt:
    """The best that mends anything and keeps the budget with its margin.

    Failing that, it is the cheapest that may yet keep the budget. If none can, it is the best at any
    price, so that the user learns what mending the fault costs.
    """
    mending = [x for x in attempts if x.fixed and x.unchanged <= 0.5] or attempts
    if within := [x for x in mending if x.loss <= budget]:
        return min(within, key=lambda x: x.demerit)
    if near := [x for x in mending if x.measured_loss <= budget]:
        return min(near, key=lambda x: x.loss)
    return min(mending, key=lambda x: x.demerit)


def loss_of_a_fuller_repair(attempts: Sequence[Attempt], chosen: Attempt) -> float | None:
    """What mending most of the failures costs, if the budget forced a choice that does not."""
    fullest = best_attempt(attempts, budget=1)
    is_fuller = fullest.mends_most and not chosen.mends_most
    return fullest.loss if is_fuller and fullest.loss > chosen.loss else None
