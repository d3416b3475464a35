"""Model-ready images that are read only when a call needs them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from weaklink.arrays import Array
from weaklink.errors import InputError
from weaklink_proto.tensors import DTYPES


@dataclass(frozen=True)
class Inputs:
    count: int
    shape: tuple[int, ...]
    read: Callable[[Sequence[int]], Array]
    # An image's name, for messages.
    name: Callable[[int], str] = str

    def subset(self, rows: Sequence[int] | Array) -> "Inputs":
        def read(some: Sequence[int]) -> Array:
            return self.read([rows[row] for row in some])

        return Inputs(len(rows), self.shape, read, lambda row: self.name(rows[row]))


ModelReady = npt.ArrayLike | Inputs


def as_inputs(x: ModelReady) -> Inputs:
    if isinstance(x, Inputs):
        return x
    array = np.asarray(x)
    if array.ndim < 2 or not array.size or array.dtype.name not in DTYPES:
        raise InputError(
            f"The images are a {array.dtype} array of shape {list(array.shape)}. "
            "Pass model-ready numbers, one image per row."
        )
    return Inputs(len(array), array.shape[1:], lambda rows: array[list(rows)])
