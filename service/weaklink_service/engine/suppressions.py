"""What is to be run: each row is an image with some channels suppressed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph.intervention import (
    Intervention,
)
from weaklink_service.graph.layers import Layer


@dataclass(frozen=True)
class Fills:
    """What suppressed channels become: [channels] by tensor name, and otherwise zero."""

    values: Mapping[str, Array] = field(default_factory=dict)

    def of(self, layer: Layer) -> Array:
        """Give a layer's fills as float32 [channels], rounded to values that it can store."""
        if layer.tensor not in self.values:
            return np.full(layer.channels, layer.zero, np.float32)
        values = self.values[layer.tensor]
        stored = values if layer.spec.dtype.kind == "f" else values.round()
        return stored.astype(layer.spec.dtype).astype(np.float32)

    def suppressing(self, layer: Layer, is_kept: Array) -> Intervention:
        """Make the intervention that sets each channel that is not kept to its fill."""
        return Intervention.constant(layer, is_kept, self.of(layer))


@dataclass(frozen=True)
class SingleChannels:
    """One channel of one layer in each row, on top of any that are off in the prefix."""

    layer: Layer
    images: Array
    channels: Array
    fills: Fills
    # What the prefix has off, in graph order: [channels], False where suppressed. If it is not
    # empty, it lists `layer` too.
    base: Mapping[Layer, Array] = field(default_factory=dict)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self.base) or (self.layer,)

    @property
    def ahead(self) -> tuple[Layer, ...]:
        """The layers that the pipeline must suppress."""
        return self.layers[self.layers.index(self.layer) :]

    def intervention(self, layer: Layer, rows: Array) -> Intervention:
        kept = np.ones((len(rows), layer.channels), bool) & self.base.get(layer, True)
        if layer == self.layer:
            kept[np.arange(len(rows)), self.channels[rows]] = False
        return self.fills.suppressing(layer, kept)


@dataclass(frozen=True)
class ChannelSets:
    """A set of channels, from any layers, in each row."""

    # In graph order: [sets, channels], 0 where suppressed.
    tables: Mapping[Layer, Array]
    images: Array
    sets: Array
    fills: Fills
    # The layers before this one are already suppressed in the prefix.
    first: Layer | None = None

    @property
    def ahead(self) -> tuple[Layer, ...]:
        return self.layers[self.layers.index(self.first) if self.first else 0 :]

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(self.tables)

    def intervention(self, layer: Layer, rows: Array) -> Intervention:
        return self.fills.suppressing(layer, self.tables[layer][self.sets[rows]])


Suppressions = SingleChannels | ChannelSets
