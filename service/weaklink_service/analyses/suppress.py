"""Predict with whole sets of channels off, sharing each image's prefix among the sets."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.suppressions import ChannelSets, Fills, SingleChannels, Suppressions
from weaklink_service.errors import InputError
from weaklink_service.graph.intervention import (
    Intervention,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.tasks.task import Comparison, Decisions

ChannelSet = Sequence[tuple[Layer, int]]
# For some rows of a call's images.
MakeComparison = Callable[[range], Comparison]
FEWEST_IN_A_FAMILY = 8


def keep_tables(layers: Sequence[Layer], sets: Sequence[ChannelSet]) -> dict[Layer, Array]:
    """Per layer, [sets, channels]: False where the set suppresses the channel."""
    tables = {layer: np.ones((len(sets), layer.channels), bool) for layer in layers}
    for row, channels in enumerate(sets):
        for layer, index in channels:
            if not 0 <= index < layer.channels:
                raise InputError(
                    f"The layer {layer.name!r} has no channel {index}: "
                    f"they run from 0 to {layer.channels - 1}."
                )
            tables[layer][row, index] = False
    return tables


def suppressing(layers: Sequence[Layer], off: ChannelSet, fills: Fills) -> list[Intervention]:
    """Make the interventions that turn a set of channels off, in the order of the layers."""
    tables = keep_tables(layers, [off])
    return [fills.suppressing(layer, table) for layer, table in tables.items() if not table.all()]


def layer_of(channels: ChannelSet) -> tuple[Layer, Array]:
    """The one layer of some channels, and which of its channels they are."""
    if len(layers := {layer for layer, _ in channels}) != 1:
        raise InputError("Each group or target must hold channels of one layer.")
    ((layer, keep),) = keep_tables(list(layers), [channels]).items()
    return layer, ~keep[0]


@dataclass(frozen=True)
class JointFlips:
    """FLIPs, and beside each its set and its image."""

    flips: Array
    sets: Array
    images: Array


def suppress(plan: Plan, images: Array, sets: Sequence[ChannelSet], fills: Fills) -> Array:
    """A classifier's predicted classes: [sets, images]."""
    task = plan.network.classifier
    predictions = np.empty((len(sets), len(images)), np.int32)
    for found in _joint_flips(plan, images, sets, fills, lambda x: task.against_nothing(len(x))):
        predictions[found.sets, found.images] = found.flips["after"]
    return predictions


def joint_flips(
    plan: Plan,
    images: Array,
    sets: Sequence[ChannelSet],
    fills: Fills,
    regions: Array | None = None,
) -> tuple[list[Decisions], list[JointFlips]]:
    """For any task: each image's clean decisions, and those that each set flips."""
    network = plan.network
    clean = []
    # A few at a time, since the ends can be large.
    step = 4 * network.device.lanes
    for start in range(0, len(images), step):
        results = plan.clean_runs(images[start : start + step])
        clean += [network.decide(result, row) for row, result in enumerate(results, start)]

    def comparison(rows: range) -> Comparison:
        own = slice(rows.start, rows.stop)
        return network.task.against(clean[own], None if regions is None else regions[own])

    return clean, list(_joint_flips(plan, images, sets, fills, comparison))


def _joint_flips(
    plan: Plan, images: Array, sets: Sequence[ChannelSet], fills: Fills, comparison: MakeComparison
) -> Iterator[JointFlips]:
    tables = keep_tables(plan.layers, sets)
    plan.tune_if_repaid(len(sets) * len(images) * plan.network.cost / 2)
    for family in _families(tables):
        own_tables = {layer: table[family] for layer, table in tables.items()}
        for found in _with_shared_prefix(plan, images, own_tables, fills, comparison):
            yield replace(found, sets=family[found.sets])


def _families(tables: Mapping[Layer, Array]) -> list[Array]:
    """The sets that hold all that most sets do, and the others, if that repays a second prefix."""
    is_kept = np.hstack(list(tables.values()))
    is_typical = ~is_kept[:, is_kept.mean(axis=0) < 0.5].any(axis=1)
    if is_typical.all() or is_typical.sum() < FEWEST_IN_A_FAMILY:
        return [np.arange(len(is_kept))]
    return [np.flatnonzero(is_typical), np.flatnonzero(~is_typical)]


def _with_shared_prefix(
    plan: Plan,
    images: Array,
    tables: Mapping[Layer, Array],
    fills: Fills,
    comparison: MakeComparison,
) -> Iterator[JointFlips]:
    """What every set suppresses is applied once, in the prefix. A set starts where it differs."""
    shared = {layer: np.asarray(table.any(axis=0)) for layer, table in tables.items()}
    # [sets, layers]: how many more channels are off.
    extra = np.stack(
        [(table != shared[layer]).sum(axis=1) for layer, table in tables.items()], axis=1
    )
    starts = np.where(extra.any(axis=1), (extra > 0).argmax(axis=1), len(tables) - 1)
    is_single = extra.sum(axis=1) == 1
    kinds = [
        members
        for start in np.unique(starts)
        for single in (True, False)
        if len(members := np.flatnonzero((starts == start) & (is_single == single)))
    ]

    def suppressions(members: Array, count: int) -> Suppressions:
        """A row for each of `count` images with each of these sets."""
        first = plan.layers[starts[members[0]]]
        rows = np.repeat(np.arange(count), len(members))
        needed = [x for x, table in tables.items() if x == first or not table[members].all()]
        if is_single[members[0]]:
            channels = (tables[first][members] != shared[first]).argmax(axis=1)
            base = {layer: shared[layer] for layer in needed}
            return SingleChannels(first, rows, np.tile(channels, count), fills, base)
        return ChannelSets(
            {x: tables[x] for x in needed}, rows, np.tile(members, count), fills, first
        )

    only_set = np.zeros(1, int)
    off_in_prefix = {layer: kept[None] for layer, kept in shared.items() if not kept.all()}
    base = ChannelSets(off_in_prefix, only_set, only_set, fills)
    for group in plan.groups(images, Counter(), base, last=plan.layers[starts.max()]):
        wanted = [suppressions(members, len(group.rows)) for members in kinds]
        for members, settled in zip(
            kinds, group.settle(wanted, comparison(group.rows)), strict=True
        ):
            rows, places = np.divmod(settled.flips["row"], len(members))
            yield JointFlips(settled.flips, members[places], group.rows.start + rows)
