"""Fit a gain from 0 to 1 to each channel, about its mean, by gradients.

A ranking of single channels repairs badly, since a fault is spread over several. A penalty keeps
most gains at 1. Then all but the fewest that are needed go back to 1, and those are fitted again.
"""

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.export import Gains
from weaklink.model import Model
from weaklink.progress import Deadline, Reporter
from weaklink.repair.attempts import FAILURE_WEIGHT, PENALTY, Attempt, Baseline
from weaklink.repair.samples import Sample, together
from weaklink.statistics import RandomStream

STEPS = 80
REFIT_STEPS = 30
RATE = 0.05
# A step takes as many ordinary images as these multiply-adds predict, within the two bounds.
STEP_BUDGET = 2e9
BATCH_BOUNDS = (12, 96)
# A gain above this counts as untouched, and one below the second as off.
UNTOUCHED = 0.97
OFF = 0.03
# A shorter list of channels may fit worse than the whole by this many times the penalty.
MISFIT_SLACK = 10
# The failures' weight and the penalty, in each way of fitting. The first takes the fewest channels.
SPARSE = (FAILURE_WEIGHT, PENALTY)
GENTLE = (0.15, 0.003)
GENTLEST = (0.04, 0.001)
FORCEFUL = (1.0, 0.003)


class GainFit:
    def __init__(
        self, model: Model, baseline: Baseline, seed: int, deadline: Deadline, reporter: Reporter
    ) -> None:
        """`model` has the channels' means as its fills."""
        self._model = model
        self._baseline = baseline
        self._generator = RandomStream.REPAIR.generator(seed)
        self._deadline = deadline
        self._reporter = reporter
        self._ends = np.cumsum([layer.channels for layer in model.layers])
        self._batch = int(np.clip(STEP_BUDGET / max(model.info.cost, 1), *BATCH_BOUNDS))

    def run(self, budget: float) -> list[Attempt]:
        """More channels, each changed less, are tried only if the fewest come near the budget."""
        attempts = [self._round(*SPARSE)]
        if not (attempts[-1].is_ample(budget) or self._deadline.is_past):
            attempts.append(self._round(*(GENTLE if attempts[-1].mends_most else FORCEFUL)))
        if all(x.loss > budget for x in attempts) and not self._deadline.is_past:
            attempts.append(self._round(*GENTLEST))
        return attempts

    def _round(self, weight: float, penalty: float) -> Attempt:
        ones = np.ones(self._ends[-1])
        gains = self._descend(ones, ones > 0, weight, penalty, STEPS, self._deadline.share(0.5))
        gains = self._fewest(np.where(gains > UNTOUCHED, 1, gains), weight, MISFIT_SLACK * penalty)
        gains = self._descend(gains, gains < 1, weight, 0, REFIT_STEPS, self._deadline.share(0.6))
        return self._attempt(np.select([gains > UNTOUCHED, gains < OFF], [1, 0], gains.round(2)))

    def _by_layer(self, gains: Array) -> Gains:
        return dict(zip(self._model.chosen, np.split(gains, self._ends[:-1]), strict=True))

    def _attempt(self, gains: Array) -> Attempt:
        samples = self._baseline.samples
        by_layer = self._by_layer(gains)

        def logs(sample: Sample) -> Array:
            return remote.get_gain_gradients(self._model, sample.inputs, by_layer)[0]

        return self._baseline.attempt(by_layer, logs(samples.failures), samples.ordinary.logs(logs))

    def _descend(
        self,
        gains: Array,
        is_free: Array,
        weight: float,
        penalty: float,
        steps: int,
        deadline: Deadline,
    ) -> Array:
        """With Adam."""
        first = np.zeros_like(gains)
        second = np.zeros_like(gains)
        name = "Fitting the gains" if is_free.all() else "Fitting the chosen gains again"
        with self._reporter.task(name, steps) as advance:
            for step in range(1, steps + 1):
                if not is_free.any() or (step > 1 and deadline.is_past):
                    break
                slope = (self._gradient(gains, weight) - penalty) * is_free
                first = 0.9 * first + 0.1 * slope
                second = 0.999 * second + 0.001 * slope**2
                move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
                # The last steps are shorter, so that the gains settle.
                gains = np.clip(gains - RATE * min(4 * (1 - (step - 1) / steps), 1) * move, 0, 1)
                advance(1)
        return gains

    def _gradient(self, gains: Array, weight: float) -> Array:
        baseline = self._baseline
        samples = baseline.samples
        failing, ordinary = (
            self._generator.permutation(len(x))[: self._batch]
            for x in (samples.failures, samples.ordinary)
        )
        right = np.arange(self._model.classes) == samples.failures.labels[failing, None]
        kept = np.exp(baseline.ordinary.covered[ordinary])
        targets = np.vstack([weight * right / len(failing), kept / len(ordinary)])
        covered = samples.ordinary.covered.take(ordinary)
        inputs = together(samples.failures.take(failing), covered).inputs
        _, slopes = remote.get_gain_gradients(self._model, inputs, self._by_layer(gains), targets)
        return np.concatenate([slopes[tensor] for tensor in self._model.chosen])

    def _fewest(self, gains: Array, weight: float, slack: float) -> Array:
        """The shortest list of the lowest gains that fits nearly as well as all of them, by bisection."""
        ranks = np.argsort(np.argsort(gains, kind="stable"))

        def first(count: int) -> Array:
            return np.where(ranks < count, gains, 1)

        def misfit(attempt: Attempt) -> float:
            return weight * attempt.cross_entropy + attempt.divergence

        whole = self._attempt(gains)
        low, high = 1, whole.channels
        deadline = self._deadline.share(0.4)
        while low < high and not deadline.is_past:
            middle = (low + high) // 2
            attempt = self._attempt(first(middle))
            if attempt.unchanged <= whole.unchanged and misfit(attempt) <= misfit(whole) + slack:
                high = middle
            else:
                low = middle + 1
        return first(high)
