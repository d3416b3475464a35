"""Repair a model that has no gradients: set channels to their means, one more at a time."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.export import gains_without
from weaklink.layers import Channel, channel_numbers
from weaklink.model import Model
from weaklink.progress import Deadline
from weaklink.repair.attempts import PENALTY, Attempt, Baseline, divergence
from weaklink.repair.samples import Sample
from weaklink.search.greedy import Objective, Step, greedy_search

MOST_CHANNELS = 24
CANDIDATES = 40
COMPARED_IMAGES = 100
SCREENED_IMAGES = 48
# The search goes on past so many steps that gain nothing, since some channels help only together.
PATIENCE = 2


class JointPasses(Objective[Channel, Attempt]):
    """Lowers the misfit, by runs of a model that has its channels' means as its fills."""

    # The candidates that mend most for their harm are also run on the ordinary images.
    finalists = 4

    def __init__(
        self, model: Model, baseline: Baseline, budget: float, advance: Callable[[float], None]
    ) -> None:
        self._model = model
        self._baseline = baseline
        self._budget = budget
        self._advance = advance
        # Each candidate causes this divergence alone, on a few ordinary images.
        self._harms: dict[Channel, float] = {}
        # The last screening gave the failures these logs, with each set off.
        self._failure_logs: dict[tuple[Channel, ...], Array] = {}

    def run(self, deadline: Deadline) -> list[Attempt]:
        """Search, and return the attempt that each step made."""
        baseline = self._baseline
        few = baseline.images.covered.first(SCREENED_IMAGES)
        for channel in self._candidates():
            logs = self._logs(few, [channel])
            self._harms[channel] = divergence(baseline.logs.covered[: len(few)], logs)
            if deadline.is_past:
                break

        def is_finished(steps: list[Step[Channel, Attempt]]) -> bool:
            attempts = [step.result for step in steps[1:]]
            return bool(attempts) and (self._is_enough(attempts) or deadline.is_past)

        start = Step((), baseline.attempt({}, baseline.logs), list(self._harms))
        return [step.result for step in greedy_search(start, self, is_finished)[1:]]

    def screen(self, sets: Sequence[tuple[Channel, ...]], current: Attempt) -> Array:
        """Divide the change in the failures' cross-entropy by the harm that the new channel does."""
        failures = self._baseline.images.failures
        self._failure_logs = {off: self._logs(failures, off) for off in sets}
        entropies = np.array(
            [self._baseline.cross_entropy(self._failure_logs[off]) for off in sets]
        )
        harms = np.array([self._harms[off[-1]] for off in sets])
        return np.asarray((entropies - current.cross_entropy) / (harms + PENALTY))

    def measure(self, sets: Sequence[tuple[Channel, ...]]) -> list[Attempt]:
        return [self._attempt(off) for off in sets]

    def cost(self, result: Attempt) -> tuple[bool, float]:
        return result.covered_loss > self._budget, result.misfit()

    def _is_enough(self, attempts: list[Attempt]) -> bool:
        costs = [attempt.misfit() + PENALTY * attempt.channels for attempt in attempts]
        has_stalled = len(costs) - 1 - int(np.argmin(costs)) >= PATIENCE
        return attempts[-1].is_ample(self._budget) or has_stalled or len(attempts) >= MOST_CHANNELS

    def _attempt(self, off: tuple[Channel, ...]) -> Attempt:
        run = functools.partial(self._logs, off=off)
        logs = self._baseline.images.logs(run, self._failure_logs[off])
        return self._baseline.attempt(gains_without(self._model, off), logs)

    def _logs(self, sample: Sample, off: Sequence[Channel]) -> Array:
        self._advance(0)
        return sample.logs(self._model, off)

    def _candidates(self) -> list[Channel]:
        """List the channels whose values on the failures are least like those on ordinary images."""
        failing = self._summaries(self._baseline.images.failures)
        usual = self._summaries(self._baseline.images.covered)
        spreads = np.sqrt(failing.var(axis=0) + usual.var(axis=0)) + 1e-6
        distances = np.abs((failing.mean(axis=0) - usual.mean(axis=0)) / spreads).max(axis=0)
        channels = list(channel_numbers(self._model.layers))
        return [channels[place] for place in np.argsort(-distances, kind="stable")[:CANDIDATES]]

    def _summaries(self, sample: Sample) -> Array:
        """Measure each channel's mean, minimum and maximum on some images: [images, 3, channels]."""
        rows = [
            np.hstack([[layer.mean, layer.minimum, layer.maximum] for layer in by_layer.values()])
            for by_layer in remote.summarize(self._model, sample.first(COMPARED_IMAGES).inputs)
        ]
        return np.array(rows)
