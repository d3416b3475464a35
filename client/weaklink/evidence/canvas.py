"""Model-ready inputs as pictures, in which a part can be cut out, pasted over or covered.

A *picture* here is one input as float32 [height, width, channels], with the model's own values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.schema import Box
from weaklink.subject.prepared import Prepared


@dataclass(frozen=True)
class Window:
    """A rectangle of a picture, in pixels."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def of_box(cls, box: Sequence[float], size: Sequence[int]) -> "Window":
        """Round a box in fractions to the pixels of a picture of this height and width."""
        corners = np.round(np.array(box) * np.tile(size[::-1], 2))
        left, top, right, bottom = corners.astype(int).tolist()
        return cls(top, left, bottom - top, right - left)

    def box(self, size: Sequence[int]) -> Box:
        """Give its left, top, right and bottom, in fractions of a picture of this size."""
        right = self.left + self.width
        bottom = self.top + self.height
        return self.left / size[1], self.top / size[0], right / size[1], bottom / size[0]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def touches(self, other: "Window") -> bool:
        """Say whether the two windows share a pixel."""
        pairs = zip(self.slices, other.slices, strict=True)
        return all(ours.start < theirs.stop and theirs.start < ours.stop for ours, theirs in pairs)

    def anywhere(self, size: Sequence[int], generator: np.random.Generator) -> "Window":
        """Move the window to a random place in a picture of this size."""
        top = int(generator.integers(size[0] - self.height + 1))
        left = int(generator.integers(size[1] - self.width + 1))
        return Window(top, left, self.height, self.width)


@dataclass(frozen=True)
class Canvas:
    """It turns the data's inputs into pictures, and changed pictures back into inputs."""

    data: Prepared

    @property
    def size(self) -> tuple[int, ...]:
        return self.data.input_format.size

    def picture(self, row: int) -> Array:
        return self.as_picture(self.data.inputs.read([row]))

    def as_picture(self, values: Array) -> Array:
        """Turn one model-ready input into a picture."""
        input_format = self.data.input_format
        return input_format.unarrange(values.reshape(input_format.shape)).astype(np.float32)

    def inputs(self, pictures: Sequence[Array]) -> Inputs:
        input_format = self.data.input_format

        def ready(picture: Array) -> Array:
            values = picture if input_format.takes_floats else picture.round()
            return input_format.arrange(values).reshape(input_format.model_shape)

        def read(rows: Sequence[int]) -> Array:
            return np.stack([ready(pictures[row]) for row in rows]).astype(input_format.dtype)

        return Inputs(len(pictures), input_format.model_shape, read)


def pasted(picture: Array, patch: Array, window: Window) -> Array:
    """Copy the picture, with the patch in the window."""
    changed = picture.copy()
    changed[window.slices] = patch
    return changed


def covered(picture: Array, window: Window) -> Array:
    """Copy the picture, with the window filled in the median colour of the pixels around it."""
    is_around = np.zeros(picture.shape[:2], bool)
    rows, columns = (slice(max(span.start - 1, 0), span.stop + 1) for span in window.slices)
    is_around[rows, columns] = True
    # Nothing lies around a window that fills the picture, so there its own pixels are used.
    is_around[window.slices] = is_around.all() and window.height * window.width == is_around.size
    return pasted(picture, np.median(picture[is_around], axis=0), window)
