"""Serve model-ready images, each checked against the hash that it had when the run began."""

import math
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.geometry import fit, geometry_of
from weaklink.data.images.pixels import UNREADABLE, InputFormat, decode
from weaklink.data.images.preprocessing import normalise
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset, Loaded, digest, loaded
from weaklink.errors import InputError
from weaklink.remote.inputs import Inputs

# An image above this size is slow to decode, so what the model sees of it is kept, up to a bound.
LARGE_PIXELS = 4_000_000
KEPT_BYTES = 128 << 20


class ImageReader:
    def __init__(self, dataset: Dataset, input_format: InputFormat, hashes: Sequence[str]) -> None:
        self.dataset = dataset
        self.input_format = input_format
        self.hashes = hashes
        self._kept: dict[tuple[object, ...], Array] = {}
        self._kept_bytes = 0

    def item(self, row: int) -> Loaded:
        name = self.dataset.ids[row]
        try:
            item = loaded(self.dataset.item(row))
        except OSError as error:
            raise InputError(
                f"The image {name} cannot be read any more ({error.strerror or error}). Put it back, "
                "and run the same command again."
            ) from None
        if digest(item) != self.hashes[row]:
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

    def fitted(self, row: int, preprocessings: Sequence[Preprocessing]) -> list[Array]:
        """What the model sees of an image under each preprocessing, as pixels [*size, channels]."""
        keys = [(row, *geometry_of(preprocessing)) for preprocessing in preprocessings]
        if all(key in self._kept for key in keys):
            return [self._kept[key] for key in keys]
        pixels = self.pixels(row)
        results = [
            np.ascontiguousarray(fit(pixels, self.input_format.size, preprocessing))
            for preprocessing in preprocessings
        ]
        if math.prod(pixels.shape[:-1]) > LARGE_PIXELS and self._kept_bytes < KEPT_BYTES:
            self._kept.update(zip(keys, results, strict=True))
            self._kept_bytes += sum(result.nbytes for result in results)
        return results

    def inputs(self, preprocessing: Preprocessing | None) -> Inputs:
        """With no preprocessing, the arrays are taken as they are."""

        def one(row: int) -> Array:
            if preprocessing is None:
                return np.asarray(self.item(row)).reshape(self.input_format.model_shape)
            return normalise(self.fitted(row, [preprocessing])[0], preprocessing, self.input_format)

        def read(rows: Sequence[int]) -> Array:
            return np.stack([one(int(row)) for row in rows])

        return Inputs(
            len(self.dataset), self.input_format.model_shape, read, self.dataset.ids.__getitem__
        )
