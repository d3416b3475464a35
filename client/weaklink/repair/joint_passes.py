"""Repair a model that has no gradients: set channels to their means, one more at a time."""

import functools
from collections.abc import Callable

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.export import gains_without
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Deadline
from weaklink.repair.attempts import PENALTY, Attempt, Baseline, divergence
from weaklink.repair.samples import Sample
from weaklink.statistics import log_probabilities

MOST_CHANNELS = 24
CANDIDATES = 40
# The candidates that mend most for their harm are also run on the ordinary images.
FINALISTS = 4
COMPARED_IMAGES = 100
SCREENED_IMAGES = 48
# The search goes on past so many steps that gain nothing, since some channels help only together.
PATIENCE = 2


def search(
    model: Model,
    baseline: Baseline,
    budget: float,
    deadline: Deadline,
    advance: Callable[[float], None],
) -> list[Attempt]:
    """`model` has the channels' means as its fills. There is an attempt for each step."""
    samples = baseline.samples
    covered = samples.ordinary.covered

    def logs(sample: Sample, off: list[Channel]) -> Array:
        advance(0)
        return log_probabilities(model.predict(sample.inputs, off), model.info.probabilities)

    # What each candidate costs alone, by a few ordinary images.
    few = range(min(len(covered), SCREENED_IMAGES))
    harms = {}
    for channel in _candidates(model, samples.failures, covered):
        harms[channel] = divergence(
            baseline.ordinary.covered[few], logs(covered.take(few), [channel])
        )
        if deadline.is_past:
            break

    chosen: list[Channel] = []
    attempts: list[Attempt] = []
    while harms and len(chosen) < MOST_CHANNELS and not (attempts and deadline.is_past):
        on_failures = {x: logs(samples.failures, [*chosen, x]) for x in harms}
        now = attempts[-1].cross_entropy if attempts else baseline.cross_entropy(baseline.failures)
        worth = {
            x: (now - baseline.cross_entropy(on_failures[x])) / (harms[x] + PENALTY) for x in harms
        }
        tried = {
            x: baseline.attempt(
                gains_without(model, [*chosen, x]),
                on_failures[x],
                samples.ordinary.logs(functools.partial(logs, off=[*chosen, x])),
            )
            for x in sorted(worth, key=lambda x: -worth[x])[:FINALISTS]
        }
        best = min(tried, key=lambda x: (tried[x].covered_loss > budget, tried[x].misfit))
        chosen.append(best)
        del harms[best]
        attempts.append(tried[best])
        costs = [attempt.misfit + PENALTY * attempt.channels for attempt in attempts]
        if attempts[-1].is_ample(budget) or len(costs) - 1 - np.argmin(costs) >= PATIENCE:
            break
    return attempts


def _candidates(model: Model, failures: Sample, ordinary: Sample) -> list[Channel]:
    """The channels whose values on the failures are least like those on ordinary images."""

    def summaries(sample: Sample) -> Array:
        """[images, 3, channels], with one layer after another."""
        inputs = sample.inputs.subset(range(min(len(sample), COMPARED_IMAGES)))
        return np.array(
            [
                np.hstack([[x.mean, x.minimum, x.maximum] for x in own.values()])
                for own in remote.summarize(model, inputs)
            ]
        )

    own, usual = summaries(failures), summaries(ordinary)
    spreads = np.sqrt(own.var(axis=0) + usual.var(axis=0)) + 1e-6
    distances = np.abs((own.mean(axis=0) - usual.mean(axis=0)) / spreads).max(axis=0)
    channels = [(layer.tensor, index) for layer in model.layers for index in range(layer.channels)]
    return [channels[place] for place in np.argsort(-distances, kind="stable")[:CANDIDATES]]
