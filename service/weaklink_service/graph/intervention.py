"""The one way in which a layer is changed: its values x become

    y = x * keep + fill

`keep` has one number for each channel. A channel that is left alone has keep = 1 and fill = 0, which
gives x back to the last bit. The others take one of three kinds of change:

    kind        keep    fill            y
    constant    0       v               v                   a number for each channel, such as zero
    gain        g       (1 - g) * m     m + g * (x - m)     scaled about its mean m
    patch       0       x'              x'                  its values in another run

That other run may be this model's on another image, or another model's. An integer layer is worked
on in float32, as the values that it stores, and then rounds and saturates as its quantizer does.

An `Intervention` holds the numbers. A `Site` is the place in a graph that applies them. It takes
`keep` and `fill` as inputs, so one session serves every intervention on its layers.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.errors import InputError
from weaklink_service.graph.edit import Emitter, fresh_name
from weaklink_service.graph.layers import Layer

FIRST_OPSET_WITH_WHERE = 9


class Kind(enum.IntEnum):
    """A site for one kind also serves those before it, but runs more nodes than they need."""

    CONSTANT = enum.auto()
    GAIN = enum.auto()
    PATCH = enum.auto()


@dataclass(frozen=True, eq=False)
class Intervention:
    """A change to one layer. It has a row for each row of a batch, or one row for all of them."""

    layer: Layer
    kind: Kind
    # Both have as many axes as the layer, such as [rows, channels, 1, 1]. Only a patch's fill varies
    # over the positions.
    keep: Array
    fill: Array

    @classmethod
    def constant(cls, layer: Layer, is_kept: Array, values: npt.ArrayLike) -> "Intervention":
        """Set each channel that is not kept to its value, which the layer must be able to store.

        `is_kept` is [channels] or [rows, channels], and `values` is [channels] or one number.
        """
        fill = np.where(is_kept, np.float32(0), values)
        return cls(layer, Kind.CONSTANT, _aligned(layer, is_kept), _aligned(layer, fill))

    @classmethod
    def gain(cls, layer: Layer, gains: Array, means: Array | float) -> "Intervention":
        """Scale each channel about its mean.

        `gains` is [channels] or [rows, channels], and `means` is [channels] or one number.
        """
        return cls(layer, Kind.GAIN, _aligned(layer, gains), _aligned(layer, (1 - gains) * means))

    @classmethod
    def patch(cls, layer: Layer, is_kept: Array, values: Array) -> "Intervention":
        """Give each channel that is not kept its values in another run.

        `is_kept` is [channels], and `values` has the layer's shape for one image. An integer layer
        takes them in the units that it stores.
        """
        shape = layer.spec.shape[1:]
        if values.shape != shape:
            raise InputError(
                f"The layer {layer.name!r} has the shape {list(shape)}, and the values to put in "
                f"its place have {list(values.shape)}. Take them from a tensor of the same shape."
            )
        keep = _aligned(layer, is_kept)
        return cls(layer, Kind.PATCH, keep, np.where(keep, np.float32(0), values))

    @classmethod
    def untouched(cls, layer: Layer, rows: int = 1) -> "Intervention":
        return cls.constant(layer, np.ones((rows, layer.channels), bool), np.float32(0))

    def feeds(self, site_kind: Kind) -> list[Array]:
        """Give `keep` and `fill` as the inputs of a site of this kind."""
        if self.kind > site_kind:
            raise ValueError(f"A {site_kind.name} site cannot apply a {self.kind.name}.")
        return [np.ascontiguousarray(values, np.float32) for values in (self.keep, self.fill)]


def _aligned(layer: Layer, by_channel: Array) -> Array:
    return by_channel.reshape(layer.along_channels)


@dataclass(frozen=True)
class Site:
    """The place in a graph at which a layer is changed, with the tensors that hold the change."""

    layer: Layer
    kind: Kind
    keep: gs.Tensor
    fill: gs.Tensor
    # The type of those two. A layer of another type, an integer one, is cast to it and back.
    dtype: np.dtype[Any]

    def insert(self, emit: Emitter) -> None:
        """Change the layer for every node that is added from now on."""
        original = emit.tensors[self.layer.tensor]
        changed = self._applied(emit, original)
        # Subgraphs find a tensor by its name, so the changed one takes it.
        original.name, changed.name = changed.name, original.name
        emit.tensors[self.layer.tensor] = changed

    def _applied(self, emit: Emitter, x: gs.Tensor) -> gs.Tensor:
        stored = self.layer.spec.dtype
        is_cast = stored != self.dtype
        if is_cast:
            x = emit.cast(x, self.dtype)
        y = emit("Add", emit("Mul", x, self.keep), self.fill)
        if self.kind is Kind.PATCH and emit.graph.opset >= FIRST_OPSET_WITH_WHERE:
            # A patch must also mend a channel that has overflowed, and infinity times 0 is NaN.
            # Older opsets cannot choose, so that NaN stays, and the run is refused as not finite.
            y = emit("Where", emit.cast(self.keep, bool), y, self.fill)
        if is_cast and self.kind is not Kind.CONSTANT:
            y = emit("Floor", emit("Add", y, np.float32(0.5)))
            y = emit("Max", y, np.float32(np.iinfo(stored).min))
            y = emit("Min", y, np.float32(np.iinfo(stored).max))
        return emit.cast(y, stored) if is_cast else y


def working_dtype(layer: Layer) -> np.dtype[Any]:
    """Give the type in which a layer is multiplied and added to."""
    return layer.spec.dtype if layer.spec.dtype.kind == "f" else np.dtype(np.float32)


def add_sites(
    emit: Emitter, layers: Sequence[Layer], kind: Kind, rows: int | str = 1
) -> dict[str, Site]:
    """Add each layer's `keep` and `fill` to the graph's inputs, and give its site by tensor name.

    `rows` is 1 if one intervention serves a whole batch, and otherwise a name for the free size.
    """
    sites = {}
    for layer in layers:
        by_channel = [rows, *layer.along_channels[1:]]
        # A patch's site is also fed the other kinds' fills, so its sizes are left free.
        fill_shape = [fresh_name() for _ in by_channel] if kind is Kind.PATCH else by_channel
        keep = emit.input(np.float32, by_channel)
        fill = emit.input(np.float32, fill_shape)
        if (dtype := working_dtype(layer)) != np.float32:
            keep = emit.cast(keep, dtype)
            fill = emit.cast(fill, dtype)
        sites[layer.tensor] = Site(layer, kind, keep, fill, dtype)
    return sites


def insert_sites(emit: Emitter, sites: Mapping[str, Site], tensors: Iterable[str]) -> None:
    """Insert the site of each of these tensors that has one. Call it as soon as they are made."""
    for tensor in tensors:
        if tensor in sites:
            sites[tensor].insert(emit)
