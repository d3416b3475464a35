"""Serve model-ready images, each checked against the hash that it had when the run began."""

import math
from collections.abc import Sequence

import numpy as np

from weaklink.data.dataset import Dataset, Loaded, digest, loaded
from weaklink.data.geometry import fit, geometry_of
from weaklink.data.pixels import UNREADABLE, Frame, decode
from weaklink.data.preprocessing import normalise
from weaklink.errors import InputError
from weaklink.model import Inputs
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import Array

# An image above this size is slow to decode, so what the model sees of it is kept, up to a bound.
LARGE_PIXELS = 4_000_000
KEPT_BYTES = 128 << 20


class ImageReader:
    def __init__(self, dataset: Dataset, frame: Frame, hashes: Sequence[str]) -> None:
        self.dataset = dataset
        self.frame = frame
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
            return decode(self.item(row), self.frame)
        except UNREADABLE as error:
            raise InputError(
                f"The image {self.dataset.ids[row]} cannot be read: {error}."
            ) from None

    def fitted(self, row: int, ways: Sequence[Preprocessing]) -> list[Array]:
        """What the model sees of an image under each preprocessing, as pixels [*size, channels]."""
        keys = [(row, *geometry_of(how)) for how in ways]
        if all(key in self._kept for key in keys):
            return [self._kept[key] for key in keys]
        pixels = self.pixels(row)
        results = [np.ascontiguousarray(fit(pixels, self.frame.size, how)) for how in ways]
        if math.prod(pixels.shape[:-1]) > LARGE_PIXELS and self._kept_bytes < KEPT_BYTES:
            self._kept.update(zip(keys, results, strict=True))
            self._kept_bytes += sum(result.nbytes for result in results)
        return results

    def inputs(self, how: Preprocessing | None) -> Inputs:
        """With no preprocessing, the arrays are taken as they are."""

        def one(row: int) -> Array:
            if how is None:
                return np.asarray(self.item(row)).reshape(self.frame.model_shape)
            return normalise(self.fitted(row, [how])[0], how, self.frame)

        def read(rows: Sequence[int]) -> Array:
            return np.stack([one(int(row)) for row in rows])

        return Inputs(len(self.dataset), self.frame.model_shape, read, self.dataset.ids.__getitem__)
