"""Model-ready inputs as pictures, of which a part can be cut out, pasted or covered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.pixels import InputFormat
from weaklink.inputs import Inputs
from weaklink.subject.prepared import Prepared


@dataclass(frozen=True)
class Window:
    """In pixels of the input."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def of_box(cls, box: Sequence[float], size: Sequence[int]) -> "Window":
        left, top, right, bottom = (
            np.round(np.array(box) * np.tile(size[::-1], 2)).astype(int).tolist()
        )
        return cls(top, left, bottom - top, right - left)

    def box(self, size: Sequence[int]) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, in fractions."""
        right = self.left + self.width
        bottom = self.top + self.height
        return self.left / size[1], self.top / size[0], right / size[1], bottom / size[0]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def touches(self, other: "Window") -> bool:
        pairs = zip(self.slices, other.slices, strict=True)
        return all(own.start < theirs.stop and theirs.start < own.stop for own, theirs in pairs)

    def anywhere(self, size: Sequence[int], generator: np.random.Generator) -> "Window":
        top = int(generator.integers(size[0] - self.height + 1))
        left = int(generator.integers(size[1] - self.width + 1))
        return Window(top, left, self.height, self.width)


@dataclass(frozen=True)
class Canvas:
    """A picture is one input as float32 [height, width, channels], with the model's own values."""

    data: Prepared

    @property
    def _format(self) -> InputFormat:
        return self.data.input_format

    @property
    def size(self) -> tuple[int, ...]:
        return self._format.size

    def picture(self, row: int) -> Array:
        values = self.data.inputs.read([row]).reshape(self._format.shape)
        return self._format.unarrange(values).astype(np.float32)

    def inputs(self, pictures: Sequence[Array]) -> Inputs:
        def ready(picture: Array) -> Array:
            values = picture if self._format.takes_floats else picture.round()
            return self._format.arrange(values).reshape(self._format.model_shape)

        def read(rows: Sequence[int]) -> Array:
            return np.stack([ready(pictures[row]) for row in rows]).astype(self._format.dtype)

        return Inputs(len(pictures), self._format.model_shape, read)


def pasted(picture: Array, patch: Array, window: Window) -> Array:
    changed = picture.copy()
    changed[window.slices] = patch
    return changed


def covered(picture: Array, window: Window) -> Array:
    """With the usual colour of the pixels around the window."""
    is_around = np.zeros(picture.shape[:2], bool)
    rows, columns = (slice(max(x.start - 1, 0), x.stop + 1) for x in window.slices)
    is_around[rows, columns] = True
    is_around[window.slices] = is_around.all() and window.height * window.width == is_around.size
    return pasted(picture, np.median(picture[is_around], axis=0), window)
