"""Find a few channels whose clean values bring a changed run's scores back to the clean run's.

Some sets do that and say nothing: a whole layer, the input's colours, or the classes' own scores.
So a set takes only a small share of any layer, and only from layers that more weights follow.

Each layer offers one *group*: its most promising channels, by an estimate that needs no run for any
single channel. The best group is found by patching. A second may join it, since a network can have
paths around a layer. The set is then cut down to the channels that matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.errors import NoGradientError
from weaklink.inputs import Inputs
from weaklink.layers import Channel, Layer
from weaklink.model import Model
from weaklink.search.greedy import Objective, Step, greedy_search

# A layer with fewer channels may be the picture itself.
NARROWEST_LAYER = 5
# A group has at most this many channels, and at most this share of its layer.
GROUP_CHANNELS = 8
GROUP_SHARE = 1 / 3
MOST_GROUPS = 2
# A second group must take away this much more of the divergence.
SECOND_GROUP_GAIN = 0.15
# Later layers hand on what an earlier one carries, so the last must do this much better than the first.
DEPTH_PENALTY = 0.1
# The set is cut to the first of these sizes that leaves at most this much more of the divergence.
SIZES = (1, 2, 3, 4, 6, 8, 12)
CUT_SLACK = 0.03

Group = tuple[Channel, ...]


@dataclass
class PatchedRuns:
    """Patches the clean run's channels into the changed run, and counts the passes that it takes."""

    model: Model
    changed: Inputs
    clean: Inputs
    passes: int = 0

    def run(
        self, rows: Array, sets: Sequence[Sequence[Channel]], with_decisions: bool = False
    ) -> list[remote.PatchedImage]:
        """Runs each image unpatched, and then with each of the sets."""
        patchings = [remote.Patching(channels) for channels in [(), *sets]]
        self.passes += len(rows) * (1 + len(patchings))
        changed, clean = self._inputs(rows)
        return list(remote.patch(self.model, changed, clean, patchings, with_decisions))

    def divergence_left(self, rows: Array, sets: Sequence[Sequence[Channel]]) -> Array:
        """Gives the share of an image's divergence that each set leaves, in the mean: [sets]."""
        divergences = np.array([image.divergences for image in self.run(rows, sets)])
        shares = divergences[:, 1:] / np.maximum(divergences[:, :1], np.finfo(np.float32).tiny)
        return np.asarray(np.minimum(shares, 1).mean(axis=0))

    def estimates(self, rows: Array, with_gradients: bool) -> dict[Channel, float]:
        """Says how much each channel promises. Every image counts alike."""
        by_image = list(remote.estimate_patches(self.model, *self._inputs(rows), with_gradients))
        self.passes += len(rows) * remote.estimate_passes(with_gradients)
        scales = [max(np.abs(x).sum() for x in image.values()) or 1 for image in by_image]
        return {
            (tensor, index): float(value)
            for tensor in self.model.chosen
            for index, value in enumerate(
                np.divide([image[tensor] for image in by_image], np.c_[scales]).mean(axis=0)
            )
        }

    def _inputs(self, rows: Array) -> tuple[Inputs, Inputs]:
        return self.changed.subset(rows.tolist()), self.clean.subset(rows.tolist())


def searched_layers(model: Model) -> list[Layer]:
    """Lists the model's chosen layers and its first features, in graph order, if they can tell anything."""
    info = model.info
    suitable = [
        layer
        for layer in info.layers
        if layer.channels >= NARROWEST_LAYER and 0 < layer.cost < info.cost
        if layer.tensor not in info.unsweepable
    ]
    # The layers from one convolution up to the next have the same cost, and the last is the activation.
    first = [x for x in suitable if (x.cost, x.shape) == (suitable[0].cost, suitable[0].shape)]
    chosen = [layer for layer in suitable if layer.tensor in model.chosen]
    is_covered = model.has_own_layers or any(layer in chosen for layer in first)
    return chosen if is_covered else first[-1:] + chosen


def best_channels(runs: PatchedRuns, rows: Array) -> tuple[list[Channel], bool]:
    """Searches on these images. Returns the channels, and whether gradients ranked them."""
    try:
        promise = runs.estimates(rows, with_gradients=True)
        used_gradients = True
    except NoGradientError:
        promise = runs.estimates(rows, with_gradients=False)
        used_gradients = False

    groups = [_group_of(layer, promise) for layer in runs.model.layers]
    best = _best_groups(_LeastDivergence(runs, rows, groups, promise), groups)
    channels = [channel for group in best.items for channel in group]
    if used_gradients:
        channels.sort(key=lambda channel: -promise[channel])
    else:
        # A channel can change much and matter little.
        alone = runs.divergence_left(rows, [[channel] for channel in channels])
        channels = [channels[place] for place in np.argsort(alone, kind="stable")]
    return _cut_down(runs, rows, channels, best.result.left), used_gradients


def _group_of(layer: Layer, promise: dict[Channel, float]) -> Group:
    channels = [(layer.tensor, index) for index in range(layer.channels)]
    channels.sort(key=lambda channel: -promise[channel])
    return tuple(channels[: min(GROUP_CHANNELS, int(GROUP_SHARE * layer.channels))])


@dataclass(frozen=True)
class _Measured:
    # The share of the divergence that a set leaves.
    left: float
    # How late its layers come, from 0 to 1 each.
    depth: float


@dataclass(frozen=True)
class _LeastDivergence(Objective[Group, _Measured]):
    finalists = 6

    runs: PatchedRuns
    rows: Array
    # These are in the order of their layers.
    groups: list[Group]
    promise: dict[Channel, float]

    def screen(self, sets: Sequence[tuple[Group, ...]], current: _Measured) -> Array:
        return -np.array([sum(self.promise[channel] for channel in own[-1]) for own in sets])

    def measure(self, sets: Sequence[tuple[Group, ...]]) -> list[_Measured]:
        left = self.runs.divergence_left(self.rows, [sum(groups, ()) for groups in sets])
        depths = [sum(map(self.groups.index, groups)) / len(self.groups) for groups in sets]
        return list(map(_Measured, left.tolist(), depths))

    def cost(self, result: _Measured) -> float:
        return result.left + DEPTH_PENALTY * result.depth


def _best_groups(objective: _LeastDivergence, groups: list[Group]) -> Step[Group, _Measured]:
    def is_finished(steps: list[Step[Group, _Measured]]) -> bool:
        return len(steps) > MOST_GROUPS or steps[-1].result.left < SECOND_GROUP_GAIN

    steps = greedy_search(Step((), _Measured(1, 0), groups), objective, is_finished)
    return min(steps[1:], key=lambda step: step.result.left + SECOND_GROUP_GAIN * len(step.items))


def _cut_down(
    runs: PatchedRuns, rows: Array, channels: list[Channel], left: float
) -> list[Channel]:
    """Gives the fewest of the first channels that do about as well as all, which leave `left`."""
    shorter = [channels[:size] for size in SIZES if size < len(channels)]
    if not shorter:
        return channels
    is_enough = runs.divergence_left(rows, shorter) <= left + CUT_SLACK
    return shorter[is_enough.argmax()] if is_enough.any() else channels
