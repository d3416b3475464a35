"""A step is one call's worth of a screen's work. It holds all that a later run needs to go on from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from weaklink.arrays import Array


@dataclass(frozen=True)
class Step:
    # The number of its round.
    round: int
    rows: Array
    # The pairs that it ran, eight to a byte.
    packed_pairs: Array
    # For each pair that flipped: its image's place among the rows, its channel, and its flips.
    flipped: Array
    # These are empty unless it was the first to see its images: each pair's level, and the sum of the
    # images' observed errors.
    levels: Array
    errors: Array
    # It is empty if the model has gradients.
    why_no_gradients: str = ""

    def pairs(self, channels: int) -> Array:
        return np.unpackbits(self.packed_pairs, axis=1, count=channels).astype(bool)

    def arrays(self) -> dict[str, Array]:
        """Give it as named arrays, which `from_arrays` reads. Other arrays may be saved beside them."""
        return {f"screen_{x.name}": np.asarray(getattr(self, x.name)) for x in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Step":
        saved = (arrays[f"screen_{field.name}"] for field in fields(cls))
        values: list[Any] = [array if array.ndim else array.item() for array in saved]
        return cls(*values)
