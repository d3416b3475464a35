"""The shape of the input that is optimised, and the values that it may take."""

from dataclasses import dataclass, replace

import numpy as np

from weaklink.data.images.pixels import InputFormat
from weaklink.data.images.preprocessing import normalise
from weaklink.data.schema import Preprocessing
from weaklink.schema import Interval
from weaklink.subject.input_size import settled_format
from weaklink.subject.subject import Subject


@dataclass(frozen=True)
class InputSpace:
    input_format: InputFormat
    # It is None for arrays that pass to the model untouched.
    preprocessing: Preprocessing | None
    # For each channel, the values of the darkest and of the brightest pixel.
    low: list[float]
    high: list[float]


def input_space(subject: Subject, input_range: Interval) -> InputSpace:
    """Works out the values that a picture may take. Arrays that pass untouched keep to `input_range`."""
    input_format = settled_format(subject.model)
    preprocessing = subject.spec.preprocessing
    channels = input_format.channels
    if preprocessing is None or preprocessing.per_image:
        low, high = input_range if preprocessing is None else (0, 1)
        return InputSpace(input_format, preprocessing, [low] * channels, [high] * channels)
    one_pixel = replace(input_format, flat=False).sized((1,) * len(input_format.size))

    def values_of(level: int) -> list[float]:
        pixel = np.full((*one_pixel.size, channels), level, np.uint8)
        return list(normalise(pixel, preprocessing, one_pixel).reshape(-1).tolist())

    return InputSpace(input_format, preprocessing, values_of(0), values_of(255))
