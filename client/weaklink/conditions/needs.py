"""What a condition needs of a model and its data. Each function says what is lacking, or is empty."""

import numpy as np

from weaklink.conditions import mistakes
from weaklink.data.images.geometry import extent_in_input
from weaklink.data.schema import Preprocessing
from weaklink.subject.prepared import Prepared

NO_PIXELS = "the images are ready arrays, so nothing shows which values are black and white"


def colour(data: Prepared, _: Preprocessing) -> str:
    return "" if data.input_format.channels == 3 else "the model does not take colour images"


def flat_images(data: Prepared, _: Preprocessing) -> str:
    return "" if len(data.input_format.size) == 2 else "the model's input is not a flat image"


def grey_or_colour(data: Prepared, _: Preprocessing) -> str:
    is_usual = data.input_format.channels in (1, 3)
    return "" if is_usual else "the model takes neither grey nor colour images"


def resizing(data: Prepared, preprocessing: Preprocessing) -> str:
    size = data.input_format.size
    is_untouched = set(data.scan.image_sizes) == {size} and preprocessing.resize in (None, size)
    return "the images have the model's size, so none is resized" if is_untouched else ""


def pillow(_: Prepared, preprocessing: Preprocessing) -> str:
    reason = (
        "the images are already resized without antialiasing, as by OpenCV, and pillow_resize "
        "tests the opposite mistake"
    )
    return reason if preprocessing.sampling else ""


def opencv(_: Prepared, preprocessing: Preprocessing) -> str:
    reason = (
        "the images are already resized as by Pillow, and opencv_resize tests the opposite mistake"
    )
    return "" if preprocessing.sampling else reason


def cropping_or_padding(data: Prepared, preprocessing: Preprocessing) -> str:
    is_same = _places_alike(data, preprocessing, mistakes.squashed(preprocessing))
    return "no image is cropped or padded" if is_same else ""


def squashing(data: Prepared, preprocessing: Preprocessing) -> str:
    is_squashed = _places_alike(data, preprocessing, mistakes.squashed(preprocessing))
    is_same = _places_alike(data, preprocessing, mistakes.padded(preprocessing))
    return "" if is_squashed and not is_same else "no image is squashed"


def _places_alike(data: Prepared, first: Preprocessing, second: Preprocessing) -> bool:
    size = data.input_format.size
    return all(
        np.allclose(extent_in_input(original, size, first), extent_in_input(original, size, second))
        for original in set(data.scan.image_sizes)
    )


def normalisation(data: Prepared, preprocessing: Preprocessing) -> str:
    has_any = mistakes.unnormalised(preprocessing) != preprocessing
    return "" if has_any and data.input_format.takes_floats else "the model takes raw pixels"
