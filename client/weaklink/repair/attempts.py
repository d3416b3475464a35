"""What any way of repairing aims for, and how its attempts are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.export import Gains
from weaklink.repair.samples import Samples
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
    divergence: float
    # In accuracy, with a margin for other images.
    loss: float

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


@dataclass(frozen=True)
class Baseline:
    """The untouched model's log-probabilities for the images that may be fitted."""

    samples: Samples
    failures: Array
    ordinary: Array

    def attempt(self, gains: Gains, failures: Array, ordinary: Array) -> Attempt:
        """From the changed model's log-probabilities."""
        labels = self.samples.ordinary.labels
        answers = failures.argmax(axis=1)
        return Attempt(
            gains,
            fixed=float(np.mean(answers == self.samples.failures.labels)),
            unchanged=float(np.mean(answers == self.failures.argmax(axis=1))),
            cross_entropy=self.cross_entropy(failures),
            divergence=divergence(self.ordinary, ordinary),
            loss=cautious_loss(
                self.ordinary.argmax(axis=1) == labels, ordinary.argmax(axis=1) == labels
            ),
        )

    def cross_entropy(self, failures: Array) -> float:
        return float(-failures[np.arange(len(failures)), self.samples.failures.labels].mean())


def divergence(before: Array, after: Array) -> float:
    """The mean KL divergence, from log-probabilities [images, classes]."""
    return float((np.exp(before) * (before - after)).sum(axis=1).mean())


def best_attempt(attempts: Sequence[Attempt], budget: float) -> Attempt:
    """Of those that mend anything within the budget. If none does, the cheapest that mends anything."""
    mending = [x for x in attempts if x.fixed and x.unchanged <= 0.5] or attempts
    if not (within := [x for x in mending if x.loss <= budget]):
        return min(mending, key=lambda x: x.loss)
    return min(
        within,
        key=lambda x: max(x.unchanged, ORDINARY_ERRORS) + x.divergence + CHANNEL_PRICE * x.channels,
    )
