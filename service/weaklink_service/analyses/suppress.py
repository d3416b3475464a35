"""Predict with whole sets of channels off, sharing each image's prefix among the sets."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.plan import Plan
from weaklink_service.engine.suppressions import ChannelSets
from weaklink_service.engine.whole_model import Fills
from weaklink_service.errors import InputError
from weaklink_service.graph.layers import Layer

ChannelSet = Sequence[tuple[Layer, int]]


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


def layer_of(channels: ChannelSet) -> tuple[Layer, Array]:
    """The one layer of some channels, and which of its channels they are."""
    if len(layers := {layer for layer, _ in channels}) != 1:
        raise InputError("Each group or target must hold channels of one layer.")
    ((layer, keep),) = keep_tables(list(layers), [channels]).items()
    return layer, ~keep[0]


def suppress(plan: Plan, images: Array, sets: Sequence[ChannelSet], fills: Fills) -> Array:
    """The predicted classes: [sets, images]."""
    tables = keep_tables(plan.layers, sets)
    # What every set suppresses is applied once, in the prefix. A set starts where it differs.
    shared = {layer: table.any(axis=0, keepdims=True) for layer, table in tables.items()}
    differs = np.stack([(tables[x] != shared[x]).any(axis=1) for x in tables], axis=1)
    differs[:, -1] = True
    starts = differs.argmax(axis=1)
    zero = np.zeros(1, int)
    base = ChannelSets(
        {x: np.asarray(kept) for x, kept in shared.items() if not kept.all()}, zero, zero, fills
    )
    predictions = np.empty((len(sets), len(images)), np.int32)
    for group in plan.groups(images, Counter(), base):
        wanted = []
        for start in np.unique(starts):
            members = np.flatnonzero(starts == start)
            first = plan.layers[start]
            needed = {x: t for x, t in tables.items() if x == first or not t[members].all()}
            rows = np.repeat(np.arange(len(group.rows)), len(members))
            which = np.tile(members, len(group.rows))
            wanted.append(ChannelSets(needed, rows, which, fills, first))
        for suppressions, settled in zip(wanted, group.settle(wanted), strict=True):
            predictions[suppressions.sets, group.rows.start + suppressions.images] = settled
    return predictions
