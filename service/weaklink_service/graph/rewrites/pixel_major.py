"""Activations as [pixels, rows * channels], where a move in space is a move of whole lines."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.edit import Emitter


@dataclass(frozen=True)
class PixelMajor:
    tensor: gs.Tensor
    channels: int
    # How many lines there are. Some may hold no pixel, where a tile hangs over the edge.
    lines: int
    # [height, width]: the line that holds each pixel.
    where: Array

    @classmethod
    def of(cls, emit: Emitter, x: gs.Tensor, shape: tuple[int, ...]) -> "PixelMajor":
        _, channels, height, width = shape
        lines = emit("Transpose", emit.reshape(x, -1, height * width), perm=[1, 0])
        return cls(
            lines, channels, height * width, np.arange(height * width).reshape(height, width)
        )

    def to_channels_first(self, emit: Emitter) -> gs.Tensor:
        """In two steps: one long transpose, with a stride that is a power of two, thrashes the cache."""
        by_row = emit(
            "Transpose", emit.reshape(self.tensor, self.lines, -1, self.channels), perm=[1, 0, 2]
        )
        in_order = emit("Gather", by_row, self.where.reshape(-1), axis=1)
        planes = emit("Transpose", in_order, perm=[0, 2, 1])
        return emit.reshape(planes, -1, self.channels, *self.where.shape)

    def as_lines(self, emit: Emitter) -> gs.Tensor:
        return emit.reshape(self.tensor, self.lines, -1)

    @property
    def in_order(self) -> bool:
        return np.array_equal(self.where.reshape(-1), np.arange(self.lines))

    def laid_out_as(self, emit: Emitter, other: "PixelMajor") -> gs.Tensor:
        """This tensor's lines, in the other's order."""
        if self.lines == other.lines and np.array_equal(self.where, other.where):
            return self.as_lines(emit)
        picks = np.zeros(other.lines, np.int64)
        picks[other.where] = self.where
        return emit("Gather", self.as_lines(emit), picks)
