"""Pictures that show what channels respond to."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.inputs import Inputs
from weaklink.layers import Layer
from weaklink.model import Model
from weaklink.page.thumbnails import jpeg, patch, picture
from weaklink.peaks import Groups, Peak, top_peaks
from weaklink.subject.prepared import Prepared

CACHED_PICTURES = 64
# It gives the picture that the model sees in a row of the inputs.
PictureOf = Callable[[int], Image.Image]


@dataclass(frozen=True)
class Excerpt:
    """A part of an image, as a gallery shows it."""

    # A JPEG file. It is None on a page that only names its images.
    content: bytes | None
    # The names of the image and of its class.
    image: str
    label: str


def cached_pictures(data: Prepared) -> PictureOf:
    """Open the data's pictures by row, and keep the last few, since galleries often share them."""
    return functools.lru_cache(CACHED_PICTURES)(functools.partial(picture, data))


def patches_at(layer: Layer, peaks: Sequence[Peak], picture_of: PictureOf) -> list[bytes]:
    """Cut out the patch around each of a layer's peaks, as a JPEG file."""
    return [jpeg(patch(picture_of(peak.row), layer.size, peak.position)) for peak in peaks]


def strongest_patches(
    model: Model, inputs: Inputs, groups: Groups, count: int, picture_of: PictureOf
) -> list[list[bytes]]:
    """Cut out the patches that excite each group of channels most, as JPEG files."""
    layers = [model.layer(group[0][0]) for group in groups]
    by_group = zip(layers, top_peaks(model, inputs, groups, count), strict=True)
    return [patches_at(layer, peaks, picture_of) for layer, peaks in by_group]


def above_median(values: Array) -> Array:
    """Rescale a map so that its median is 0 and its peak is 1. A flat map becomes all zeros."""
    median = np.median(values)
    return np.asarray((values - median) / max(values.max() - median, 1e-30))
