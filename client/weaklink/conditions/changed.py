"""The data's images under a condition, as pictures and as a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions import needs
from weaklink.conditions.condition import Condition
from weaklink.conditions.pixels import WHITE
from weaklink.data.images import preprocessing as scaling
from weaklink.data.images.geometry import extent_in_input
from weaklink.data.schema import Preprocessing
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.inputs import Inputs
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared

Rows = Sequence[int] | Array


def levels_of(data: Prepared, rows: Rows, preprocessing: Preprocessing | None = None) -> Array:
    """Gives the pixels at the input's size, before scaling: [images, *size, channels], RGB, 0 to 255.

    They are uint8 if all these images have 8 bits, and otherwise float32.
    """
    preprocessing = preprocessing or _preprocessing_of(data)
    images = [data.reader.fitted(int(row), preprocessing) for row in rows]
    return np.stack(
        [x if x.dtype == np.uint8 else scaling.levels(x, preprocessing) for x in images]
    )


def inputs_from(data: Prepared, levels: Array, preprocessing: Preprocessing | None = None) -> Array:
    """Scales levels, as `levels_of` gives them, into the model's inputs."""
    preprocessing = (preprocessing or _preprocessing_of(data)).model_copy(update={"white": WHITE})
    return np.stack([scaling.normalise(x, preprocessing, data.input_format) for x in levels])


def as_pixels(data: Prepared) -> Prepared:
    """Reads ready arrays as pictures, if their values run from 0 to 1 or to 255. The inputs stay the same."""
    white = data.scan.float_white
    if data.preprocessing or not white:
        return data
    size = data.input_format.size
    has_one_channel = data.input_format.channels == 1
    shape = np.asarray(data.reader.item(0)).shape
    if shape != data.input_format.shape and not (has_one_channel and shape == size):
        return data
    unchanged = Preprocessing(name="untouched", size=size, white=white, scale=white / WHITE)
    scan = replace(data.scan, image_sizes=[size] * len(data.dataset))
    return replace(data, preprocessing=unchanged, scan=scan)


def _preprocessing_of(data: Prepared) -> Preprocessing:
    if (preprocessing := as_pixels(data).preprocessing) is None:
        raise InputError(
            f"No condition can be applied, since {needs.NO_PIXELS}. Give image files, or arrays of "
            "pixels with --preprocess."
        )
    return preprocessing


@dataclass(frozen=True)
class ChangedImages:
    """It serves every image of the data under one condition, by the data's rows.

    An image's change depends on the seed and on its own pixels, and not on its place or its batch.
    """

    data: Prepared
    condition: Condition
    seed: int = 0

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """The data's own, unless the condition is a mistake in it."""
        right = _preprocessing_of(self.data)
        mistake = self.condition.kind.mistake
        return mistake(right) if mistake else right

    def levels(self, rows: Rows) -> Array:
        """Gives the changed images in the form of `levels_of`."""
        generators = list(map(self._generator, rows)) if self.condition.kind.is_random else []
        return self.condition.apply(levels_of(self.data, rows, self.preprocessing), generators)

    def _generator(self, row: int) -> np.random.Generator:
        image = int(self.data.value_hashes[row][:16], 16)
        return np.random.default_rng([self.seed, RandomStream.NOISE, image])

    @property
    def inputs(self) -> Inputs:
        def read(rows: Sequence[int]) -> Array:
            return inputs_from(self.data, self.levels(rows), self.preprocessing)

        return replace(self.data.inputs, read=read)

    @cached_property
    def moves(self) -> bool:
        """Whether things lie elsewhere in the changed input than in the clean one."""
        if self.condition.kind.frame:
            return True
        right = _preprocessing_of(self.data)
        return (self.preprocessing.resize, self.preprocessing.pad) != (right.resize, right.pad)

    def extent(self, row: int) -> Array:
        """Gives the box that the whole image takes up, in fractions of the changed input."""
        size = self.data.input_format.size
        extent = extent_in_input(self.data.scan.image_sizes[row], size, self.preprocessing)
        frame = self.condition.kind.frame
        if frame is None or self.condition.strength is None:
            return extent
        return _moved(extent, np.array([0, 0, 1, 1]), frame(size, self.condition.strength))

    def has_moved(self, row: int) -> bool:
        return not np.allclose(self.extent(row), self.data.extent(row))

    def in_clean_frame(self, row: int, decisions: Decisions, clean: Decisions) -> Decisions:
        """Moves boxes and maps to where the clean input has their objects, so that labels fit them."""
        if not ((len(decisions.boxes) or decisions.pixels.size) and self.moves):
            return decisions
        return reframed(decisions, self.extent(row), self.data.extent(row), clean)


def reframed(decisions: Decisions, source: Array, target: Array, clean: Decisions) -> Decisions:
    """Moves decisions from an input in which the image takes up `source` to one where it takes up `target`.

    A pixel that was out of view keeps its class from `clean`, since the model could not get it wrong.
    """
    if len(decisions.boxes):
        return replace(decisions, boxes=_moved(decisions.boxes, source, target))
    if not (decisions.pixels.size and decisions.is_finite):
        return decisions
    pixels = clean.pixels.copy()
    height, width = pixels.shape
    rows, source_rows = _in_view(height, source[1::2], target[1::2])
    columns, source_columns = _in_view(width, source[::2], target[::2])
    pixels[np.ix_(rows, columns)] = decisions.pixels[np.ix_(source_rows, source_columns)]
    counts = np.bincount(pixels.ravel())
    classes = np.flatnonzero(counts)
    return replace(decisions, classes=classes, scores=counts[classes] / pixels.size, pixels=pixels)


def _moved(boxes: Array, source: Array, target: Array) -> Array:
    """Applies to boxes, [..., 4], the move that takes the box `source` to the box `target`."""
    corners = boxes.reshape(-1, 2, 2)
    stretch = (target[2:] - target[:2]) / (source[2:] - source[:2])
    return np.asarray((corners - source[:2]) * stretch + target[:2]).reshape(boxes.shape)


def _in_view(length: int, source: Array, target: Array) -> tuple[Array, Array]:
    """Pairs the places along one axis of the target's map with those of the source's that show the same."""
    centres = (np.arange(length) + 0.5) / length
    in_source = (centres - target[0]) * np.diff(source) / np.diff(target) + source[0]
    places = np.floor(in_source * length).astype(int)
    is_seen = (places >= 0) & (places < length)
    return np.flatnonzero(is_seen), places[is_seen]
