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
from weaklink.data.images.preprocessing import normalise_all
from weaklink.data.images.scan import reading_threads
from weaklink.data.images.spool import Spool
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset, Loaded, loaded
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.inputs import Inputs

# A report shows this many images whole.
PREVIEWS = 6
# The shorter side of such an image keeps about this many pixels.
PREVIEW_SIDE = 352
# A key of the spool is a row and a geometry, or a row and one of these.
PREVIEW = "preview"
UNTOUCHED = "untouched"


class ImageReader:
    """This reads one data set's images, by row. `hashes` has each image's `content_hash`."""

    def __init__(self, dataset: Dataset, input_format: InputFormat, hashes: Sequence[str]) -> None:
        self.dataset = dataset
        self.input_format = input_format
        self.hashes = hashes
        self._spool = Spool()
        # Each row that was read from a file has its path here, and its stamp at the time.
        self._files: dict[int, tuple[Path, tuple[int, int] | None]] = {}
        self._rivals: Sequence[Preprocessing] = ()

    @cached_property
    def preview_rows(self) -> list[int]:
        """Choose a few images, of different classes, for a report to show whole."""
        rows = balanced_order(strata(self.dataset), np.arange(len(self.dataset)), seed=0)
        return [int(row) for row in rows[:PREVIEWS]]

    @contextlib.contextmanager
    def undecided_between(self, preprocessings: Sequence[Preprocessing]) -> Iterator[None]:
        """Fit every image that is decoded within this block in each of these ways."""
        self._rivals = preprocessings
        try:
            yield
        finally:
            self._rivals = ()

    def item(self, row: int) -> Loaded:
        """Load an image as it is stored, and stop the run if it has changed."""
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
        """Decode an image at its own size: [*size, channels]."""
        try:
            return decode(self.item(row), self.input_format)
        except UNREADABLE as error:
            name = self.dataset.ids[row]
            raise InputError(f"The image {name} cannot be read: {error}.") from None

    def _spooled(self, row: int, form: object) -> Array | None:
        """Read an image back from the spool, after checking a file that was written to since."""
        values = self._spool.get((row, form))
        if values is not None and row in self._files:
            path, stamp = self._files[row]
            if _stamp(path) != stamp:
                self.item(row)
        return values

    def fitted(self, row: int, preprocessing: Preprocessing) -> Array:
        """Give the pixels that the model sees of an image, before scaling: [*size, channels]."""
        return self._fitted(row, preprocessing, geometry_of(preprocessing))

    def _fitted(self, row: int, preprocessing: Preprocessing, wanted: tuple[object, ...]) -> Array:
        if (spooled := self._spooled(row, wanted)) is not None:
            return spooled
        pixels = self.pixels(row)
        if row in self.preview_rows:
            self._spool.keep((row, PREVIEW), _thinned(pixels))
        by_geometry = {geometry_of(way): way for way in (*self._rivals, preprocessing)}
        size = self.input_format.size
        results = {geometry: fit(pixels, size, way) for geometry, way in by_geometry.items()}
        for geometry, result in results.items():
            self._spool.keep((row, geometry), result)
        return results[wanted]

    def fit_ahead(self, rows: Sequence[int], preprocessing: Preprocessing) -> None:
        """Decode and fit these images on a few threads, and keep them for later."""
        geometry = geometry_of(preprocessing)
        rows = [row for row in rows if (row, geometry) not in self._spool]
        with reading_threads(self.dataset) as each:
            for _ in each(lambda row: self.fitted(row, preprocessing), rows):
                pass

    def preview(self, row: int) -> Array:
        """Give the whole image, at about the size that a report shows it."""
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
        """Serve all the images as the model's inputs. With no preprocessing, they are untouched."""

        def read(rows: Sequence[int]) -> Array:
            if preprocessing is None:
                shape = self.input_format.model_shape
                return np.stack([self._untouched(int(row)).reshape(shape) for row in rows])
            geometry = geometry_of(preprocessing)
            images = [self._fitted(int(row), preprocessing, geometry) for row in rows]
            return normalise_all(images, preprocessing, self.input_format)

        names = self.dataset.ids
        return Inputs(len(names), self.input_format.model_shape, read, names.__getitem__)


def _stamp(path: Path) -> tuple[int, int] | None:
    """Give a file's time of change and its size, or None if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _thinned(pixels: Array) -> Array:
    step = max(min(pixels.shape[:2]) // PREVIEW_SIDE, 1) if pixels.ndim == 3 else 1
    return pixels[::step, ::step]
