"""A condition of the user's own: a Python function that changes one image."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.conditions.changed import ChangedImages
from weaklink.data.images.geometry import extent_in_input, fit
from weaklink.data.images.pixels import by, decode
from weaklink.data.images.preprocessing import normalise
from weaklink.data.images.spool import Spool
from weaklink.errors import InputError
from weaklink.inputs import Inputs

# Floats up to 1 that are made from levels above this one must be fractions of white.
DIM_LEVEL = 32


@dataclass(frozen=True, kw_only=True)
class FunctionImages(ChangedImages):
    """It serves each image as a function changes it, before it is resized.

    The function takes and gives [height, width, channels] in RGB, or [height, width] if there is
    one channel. Where the data is ready arrays, it takes and gives one of those.
    """

    function: Callable[[Array], Any]
    # Each result is kept, so that a function that draws random numbers gives one image for a row.
    _spool: Spool = field(default_factory=Spool)
    _sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    _moved_rows: set[int] = field(default_factory=set)
    # Nothing says that the function may run on two threads at once.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def inputs(self) -> Inputs:
        def read(rows: Sequence[int]) -> Array:
            return np.stack([self._input(int(row)) for row in rows])

        return replace(self.data.inputs, read=read)

    @property
    def moves(self) -> bool:
        """Whether it has given any image other proportions so far."""
        return bool(self._moved_rows)

    def extent(self, row: int) -> Array:
        if self.data.preprocessing is None:
            return self.data.extent(row)
        size = self.data.input_format.size
        return extent_in_input(self._sizes[row], size, self.data.preprocessing)

    def _input(self, row: int) -> Array:
        preprocessing = self.data.preprocessing
        if (values := self._spool.get(row)) is None:
            values = self._changed_pixels(row) if preprocessing else self._changed_array(row)
            self._spool.keep(row, values)
        return normalise(values, preprocessing, self.data.input_format) if preprocessing else values

    def _changed_array(self, row: int) -> Array:
        (array,) = self.data.inputs.read([row])
        result = np.asarray(self._called(row, array))
        if result.shape != array.shape:
            raise self._fault(
                row, f"it turned an array of {by(array.shape)} into {by(result.shape)}"
            )
        return result.astype(array.dtype)

    def _changed_pixels(self, row: int) -> Array:
        data = self.data
        pixels = data.reader.pixels(row)
        result = self._called(row, pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
        if isinstance(result, np.ndarray):
            result = self._stored_like(row, result, pixels)
        try:
            changed = decode(result, data.input_format)
            fitted = fit(changed, data.input_format.size, self.preprocessing)
        except ValueError as error:
            raise self._fault(
                row, f"what it gave is no image for this model, since {error}"
            ) from None
        self._sizes[row] = changed.shape[:-1]
        if self.has_moved(row):
            self._moved_rows.add(row)
        return fitted

    def _called(self, row: int, values: Array) -> Array | Image.Image:
        try:
            with self._lock:
                result = self.function(values.copy())
        except Exception as error:
            raise self._fault(row, f"it raised {type(error).__name__}: {error}") from error
        if isinstance(result, Image.Image):
            return result
        array = np.asarray(result)
        if array.dtype.kind not in "iuf" or not (array.ndim and array.size):
            raise self._fault(row, f"it returned {type(result).__name__}, and not an image")
        if not np.isfinite(array).all():
            raise self._fault(row, "it gave NaN or infinity")
        return array

    def _stored_like(self, row: int, result: Array, original: Array) -> Array:
        """Rounds and clips a result to the type of the original, as saving it would."""
        if original.dtype.kind == "f":
            return result.astype(original.dtype)
        if result.dtype.kind == "f" and 0 < result.max() <= 1 and original.max() > DIM_LEVEL:
            raise self._fault(row, "it gave values from 0 to 1, and not on the scale that it got")
        white = np.iinfo(original.dtype).max
        return np.asarray(np.rint(result.astype(np.float32)).clip(0, white), original.dtype)

    def _fault(self, row: int, cause: str) -> InputError:
        takes = "one of the data's arrays, and return one of the same shape"
        if self.data.preprocessing:
            takes = (
                "one image as a NumPy array of height, width and RGB, and return such an array or a "
                "PIL image"
            )
        return InputError(
            f"The function {self.condition.name} failed on {self.data.dataset.ids[row]}: "
            f"{cause.rstrip('.')}. It must take {takes}."
        )
