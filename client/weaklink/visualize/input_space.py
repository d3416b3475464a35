"""The shape of the input that is optimised, and the values that it may take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weaklink.data.images.pixels import InputFormat, by
from weaklink.data.images.preprocessing import normalise, preset, suited
from weaklink.data.schema import Preprocessing
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.declared import declared_size
from weaklink.subject.input_size import input_format_of, model_size
from weaklink.subject.prepare import Prepared
from weaklink.visualize.earlier_run import EarlierRun
from weaklink.visualize.options import VisualizeOptions


@dataclass(frozen=True)
class InputSpace:
    input_format: InputFormat
    # None for arrays that pass to the model untouched.
    preprocessing: Preprocessing | None
    # For each channel, the values of the darkest and of the brightest pixel.
    low: list[float]
    high: list[float]


def input_space(
    model: Model,
    earlier: EarlierRun | None,
    data: Prepared | None,
    options: VisualizeOptions,
    reporter: Reporter,
) -> InputSpace:
    """As the earlier run or the data has it. The options replace the scaling, the order, or both."""
    given = options.given_preprocessing()
    input_format = _input_format(model, earlier, data, given.get("size"))
    if earlier and tuple(given.get("size", input_format.size)) != input_format.size:
        reporter.note(f"Drawing at {by(input_format.size)}, as the folder's run read the model.")
    known = earlier or data
    if known and known.preprocessing:
        given = {"channel_order": known.preprocessing.channel_order} | given
    if known and "name" not in given:
        preprocessing = known.preprocessing and known.preprocessing.model_copy(
            update={"channel_order": given["channel_order"]}
        )
    else:
        preprocessing = _from_options(given, input_format, reporter)

    channels = input_format.channels
    if preprocessing is None or preprocessing.per_image:
        low, high = known.input_range if known and preprocessing is None else (0, 1)
        return InputSpace(input_format, preprocessing, [low] * channels, [high] * channels)
    one_pixel = replace(input_format, flat=False).sized((1,) * len(input_format.size))

    def values_of(level: int) -> list[float]:
        pixel = np.full((*one_pixel.size, channels), level, np.uint8)
        return list(normalise(pixel, preprocessing, one_pixel).reshape(-1).tolist())

    return InputSpace(input_format, preprocessing, values_of(0), values_of(255))


def _input_format(
    model: Model, earlier: EarlierRun | None, data: Prepared | None, wanted: Sequence[int] | None
) -> InputFormat:
    declared = input_format_of(model)
    if (earlier or data) and declared.flat:
        return declared
    if earlier:
        return replace(declared, shape=earlier.input_shape)
    if data:
        return data.input_format
    size = wanted or (declared.size if all(declared.size) else declared_size(model))
    if not size:
        raise InputError(
            "The model takes images of any size. Give the one it was trained at, such as --size 224x224."
        )
    return model_size(declared, tuple(size))


def _from_options(
    given: dict[str, Any], input_format: InputFormat, reporter: Reporter
) -> Preprocessing:
    if "name" not in given and input_format.takes_floats:
        reporter.note(
            "Drawing inputs from 0 to 1, which every preset allows. --preprocess gives the model's whole range."
        )
        given = preset("unit") | given
    order = {"channel_order": given.get("channel_order", "rgb")}
    return Preprocessing.model_validate(suited(given, input_format) | order)
