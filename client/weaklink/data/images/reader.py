"""Serve model-ready images, each checked against the hash that it had when the run began.

An image is decoded here once. What the model sees of it is then read back from a spool.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.geometry import fit, geometry_of
from weaklink.data.images.hashes import content_hash
from weaklink.data.images.pixels import UNREADABLE, InputFormat, decode
from weaklink.data.images.preprocessing import normalise
from weaklink.data.images.spool import Spool
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset, Loaded, loaded
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.inputs import Inputs

# How many images a report shows whole, and about how many pixels their shorter side keeps.
PREVIEWS = 6
PREVIEW_SIDE = 352
# In a key of the spool, in the place of a geometry.
PREVIEW = "preview"
UNTOUCHED = "untouched"


class ImageReader:
    def __init__(self, dataset: Dataset, input_format: InputFormat, hashes: Sequence[str]) -> None:
        self.dataset = dataset
        self.input_format = input_format
        self.hashes = hashes
        self._spool = Spool()
        # By row: a file that was read, and its stamp at the time.
        self._files: dict[int, tuple[Path, tuple[int, int] | None]] = {}
        self._rivals: Sequence[Preprocessing] = ()

    @cached_property
    def preview_rows(self) -> list[int]:
        """A few images of different classes."""
        rows = balanced_order(strata(self.dataset), np.arange(len(self.dataset)), seed=0)
        return [int(row) for row in rows[:PREVIEWS]]

    @contextlib.contextmanager
    def undecided_between(self, preprocessings: Sequence[Preprocessing]) -> Iterator[None]:
        """Meanwhile, an image that is decoded is fitted in each of these ways."""
        self._rivals = preprocessings
        try:
            yield
        finally:
            self._rivals = ()

    def item(self, row: int) -> Loaded:
        name = self.dataset.ids[row]
        try:
            source = self.dataset.item(row)
            if isinstance(source, Path):
                self._files[row] = source, _stamp(source)
            item = loaded(source)
        except OSError as error:
            raise InputError(
                f"The image {name} cannot be read any more ({error.strerror or error}). Put it back, "
                "and run the same command again."
            ) from None
        if content_hash(item) != self.hashes[row]:
            raise InputError(
                f"The image {name} changed during the run, and nothing was made from the new one. "
                "Put it back, or start again in a new folder. A data set from Python must give the "
                "same image each time: turn random augmentation off."
            )
        return item

    def pixels(self, row: int) -> Array:
        """[*size, channels], at the image's own size."""
        try:
            return decode(self.item(row), self.input_format)
        except UNREADABLE as error:
            raise InputError(
                f"The image {self.dataset.ids[row]} cannot be read: {error}."
            ) from None

    def _spooled(self, row: int, form: object) -> Array | None:
        """A file that has been written to since is checked again, so that a change is noticed."""
        values = self._spool.get((row, form))
        if values is not None and row in self._files:
            path, stamp = self._files[row]
            if _stamp(path) != stamp:
                self.item(row)
        return values

    def fitted(self, row: int, preprocessing: Preprocessing) -> Array:
        """What the model sees of an image, as pixels [*size, channels]."""
        wanted = geometry_of(preprocessing)
        if (spooled := self._spooled(row, wanted)) is not None:
            return spooled
        pixels = self.pixels(row)
        if row in self.preview_rows:
            self._spool.keep((row, PREVIEW), _thinned(pixels))
        by_geometry = {geometry_of(x): x for x in (*self._rivals, preprocessing)}
        results = {key: fit(pixels, self.input_format.size, x) for key, x in by_geometry.items()}
        for geometry, result in results.items():
            self._spool.keep((row, geometry), result)
        return results[wanted]

    def preview(self, row: int) -> Array:
        """The whole image, at about the size that it is shown."""
        spooled = self._spooled(row, PREVIEW)
        return _thinned(self.pixels(row)) if spooled is None else spooled

    def _untouched(self, row: int) -> Array:
        # A file of arrays is as quick to read as the spool. A data set from Python may decode.
        if self.dataset.path:
            return np.asarray(self.item(row))
        if (values := self._spooled(row, UNTOUCHED)) is None:
            values = np.asarray(self.item(row))
            self._spool.keep((row, UNTOUCHED), values)
        return values

    def inputs(self, preprocessing: Preprocessing | None) -> Inputs:
        """With no preprocessing, the arrays are taken as they are."""

        def one(row: int) -> Array:
            if preprocessing is None:
                return self._untouched(row).reshape(self.input_format.model_shape)
            return normalise(self.fitted(row, preprocessing), preprocessing, self.input_format)

        def read(rows: Sequence[int]) -> Array:
            return np.stack([one(int(row)) for row in rows])

        return Inputs(
            len(self.dataset), self.input_format.model_shape, read, self.dataset.ids.__getitem__
        )


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _thinned(pixels: Array) -> Array:
    step = max(min(pixels.shape[:2]) // PREVIEW_SIDE, 1) if pixels.ndim == 3 else 1
    return pixels[::step, ::step]
