"""What is to be run: each row is an image with some channels suppressed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.whole_model import Fills
from weaklink_service.graph.layers import Layer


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

    def keep(self, layer: Layer, rows: Array) -> Array:
        """[rows, channels], 0 where suppressed."""
        kept = np.ones((len(rows), layer.channels), bool) & self.base.get(layer, True)
        if layer == self.layer:
            kept[np.arange(len(rows)), self.channels[rows]] = False
        return kept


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

    def keep(self, layer: Layer, rows: Array) -> Array:
        kept: Array = self.tables[layer][self.sets[rows]]
        return kept


Suppressions = SingleChannels | ChannelSets
