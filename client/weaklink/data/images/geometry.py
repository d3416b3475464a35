"""Bring pixels to the model's size: by a crop, by squashing, or by padding."""

import math

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images.pixels import by
from weaklink.data.images.sampling import sampled
from weaklink.data.schema import Preprocessing, Proportional
from weaklink.errors import InputError

Size = tuple[int, ...]
# These fields of `Preprocessing`, and the interpolation, say how an image is resized and placed.
FIT_FIELDS = (
    "resize", "crop_rounds_down", "pad", "pad_value", "pad_in_corner", "pad_after_scaling", "sampling",
)  # fmt: skip
# A filter that only one of Pillow and OpenCV has, and the most similar filter of the other.
SIMILAR_FILTERS = {"area": "box", "box": "area", "hamming": "bilinear"}


def geometry_of(preprocessing: Preprocessing) -> tuple[object, ...]:
    """Make a key that two preprocessings share if `fit` gives the same pixels for both."""
    fill = preprocessing.pad_after_scaling and (_zero_colour(preprocessing), preprocessing.white)
    fields = (getattr(preprocessing, field) for field in FIT_FIELDS)
    return *fields, preprocessing.interpolation, fill


def with_other_resizer(preprocessing: Preprocessing) -> Preprocessing:
    """Resize with OpenCV in the place of Pillow, or with Pillow in the place of any other resizer."""
    sampling = None if preprocessing.sampling else "opencv"
    method = SIMILAR_FILTERS.get(preprocessing.interpolation, preprocessing.interpolation)
    return preprocessing.model_copy(update={"sampling": sampling, "interpolation": method})


def require_filter(interpolation: str, is_opencv: bool) -> None:
    """Stop if the library that resizes has no filter of this name."""
    if interpolation in SIMILAR_FILTERS and is_opencv != (interpolation == "area"):
        library, other = ("OpenCV", "pillow") if is_opencv else ("Pillow", "opencv")
        raise InputError(
            f"{library} has no interpolation called {interpolation}. "
            f"Use --interpolation {SIMILAR_FILTERS[interpolation]}, or --resizer {other}."
        )


def fit(
    pixels: Array, size: Size, preprocessing: Preprocessing, padding: int | None = None
) -> Array:
    """Resize [*size, channels], and then crop or pad it to `size`.

    The result is uint8, or else float32 up to the stored white. `padding` is a value to pad with in
    the place of the preprocessing's colour.
    """
    original = pixels.shape[:-1]
    if original == size and preprocessing.resize in (None, size):
        return _uint8_or_float32(pixels)
    if len(size) != 2:
        raise ValueError(f"its size is {list(original)}, and the model takes {list(size)}")
    resized = _resized_size(original, size, preprocessing)
    top, left = _corner(resized, size, preprocessing)
    window = slice(max(-top, 0), size[0] - top), slice(max(-left, 0), size[1] - left)
    if preprocessing.sampling:
        pixels = sampled(pixels, resized, window, preprocessing)
    else:
        pixels = _filtered(_uint8_or_float32(pixels), resized, preprocessing)[window]
    if padding is None:
        pixels, fill = _with_fill(pixels, preprocessing)
    else:
        fill = np.array(padding)
    if pixels.shape[:-1] == size:
        return pixels
    padded = np.full((*size, pixels.shape[-1]), fill, pixels.dtype)
    top = max(top, 0)
    left = max(left, 0)
    padded[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return padded


def _uint8_or_float32(pixels: Array) -> Array:
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)


def _with_fill(pixels: Array, preprocessing: Preprocessing) -> tuple[Array, Array]:
    """Give the pixels and the padding's colour, as floats if 8 bits cannot hold that colour."""
    colour = np.array(preprocessing.pad_value)
    if preprocessing.pad_after_scaling:
        colour = np.array(_zero_colour(preprocessing))
    stored_per_level = (preprocessing.white or 65535) / 255
    if pixels.dtype != np.uint8:
        return pixels, colour * stored_per_level
    if np.array_equal(colour, colour.round().clip(0, 255)):
        return pixels, colour
    return pixels * np.float32(stored_per_level), colour * stored_per_level


def _zero_colour(preprocessing: Preprocessing) -> tuple[float, ...]:
    """Find the RGB levels, from 0 to 255, that the scaling turns into 0."""
    levels = tuple(mean / preprocessing.scale for mean in preprocessing.mean)
    return levels[::-1] if preprocessing.channel_order == "bgr" else levels


def extent_in_input(original: Size, size: Size, preprocessing: Preprocessing) -> Array:
    """Say where `fit` puts an image: left, top, right and bottom, in fractions of the input."""
    resized = _resized_size(original, size, preprocessing)
    corner = np.array(_corner(resized, size, preprocessing))
    return np.concatenate([(corner / size)[::-1], ((corner + resized) / size)[::-1]])


def _corner(resized: Size, size: Size, preprocessing: Preprocessing) -> Size:
    """Find the input's pixel at which the resized image starts. A crop makes it negative."""
    gaps = [wanted - side for wanted, side in zip(size, resized, strict=True)]
    if preprocessing.pad:
        return tuple(0 if preprocessing.pad_in_corner else gap // 2 for gap in gaps)
    rounded = math.trunc if preprocessing.crop_rounds_down else round
    return tuple(rounded(gap / 2) for gap in gaps)


def _resized_size(original: Size, size: Size, preprocessing: Preprocessing) -> Size:
    resize = preprocessing.resize
    if isinstance(resize, Proportional):
        require_fitting(original, size, resize, preprocessing.pad)
        return proportional_size(original, resize)
    if isinstance(resize, tuple):
        return resize
    scales = [wanted / side for wanted, side in zip(size, original, strict=True)]
    scale = min(scales) if preprocessing.pad else max(*scales, (resize or 0) / min(original))
    # YOLO's letterbox rounds to the nearest pixel, and the rest round down.
    if preprocessing.pad_value and not preprocessing.pad_in_corner:
        return tuple(max(round(side * scale), 1) for side in original)
    return tuple(max(math.floor(side * scale + 1e-6), 1) for side in original)


def require_fitting(original: Size, size: Size, rule: Proportional, pads: bool) -> None:
    """Stop if a config's rule, which neither crops nor pads enough, leaves the wrong size."""
    resized = proportional_size(original, rule)
    if rule.is_cropped or resized == size or (pads and np.less_equal(resized, size).all()):
        return
    raise InputError(
        f"The preprocessing config keeps proportions, so it makes an image of {by(original)} into "
        f"{by(resized)}, and the model's input is {by(size)}. Say how your program brings images to "
        "one size, with --fit squash, crop or pad, and --size if the model leaves it free."
    )


def proportional_size(original: Size, rule: Proportional) -> Size:
    """Apply a rule to a height and a width, rounding as the library that has the rule does."""
    if rule.shortest:
        sides = _between_edges(original, rule.shortest, rule.longest)
    elif rule.within:
        scale = min(most / side for most, side in zip(rule.within, original, strict=True))
        sides = tuple(int(side * scale) for side in original)
    elif rule.covers:
        shrink = min(side / least for least, side in zip(rule.covers, original, strict=True))
        sides = tuple(round(side / shrink) for side in original)
    else:
        sides = original
    rounded = math.ceil if rule.rounds_up else math.floor
    return tuple(max(rounded(side / rule.multiple), 1) * rule.multiple for side in sides)


def _between_edges(original: Size, shortest: int, longest: int | None) -> Size:
    short = min(original)
    long = max(original)
    wanted: float = shortest
    if longest and long / short * shortest > longest:
        wanted = longest * short / long
    if round(wanted) == short:
        return original
    sides = round(wanted), int(wanted * long / short)
    return sides if original[0] <= original[1] else sides[::-1]


def config_steps(preprocessing: Preprocessing) -> str:
    """Put into words a geometry that only a config file gives."""
    resize = preprocessing.resize
    if isinstance(resize, Proportional):
        words = _rule_words(resize)
    else:
        words = f"resized to {by(np.ravel(resize or preprocessing.size).tolist())}"
    if preprocessing.pad:
        return f"{words}; any gap below and to the right is 0 after the scaling"
    if isinstance(resize, Proportional) and resize.is_cropped:
        return f"{words}, and cropped at the centre"
    return words


def _rule_words(rule: Proportional) -> str:
    if rule.shortest:
        words = f"short side resized to {rule.shortest}"
        if rule.longest:
            words += f", or the long side to at most {rule.longest}"
    elif rule.within:
        words = f"resized to fit within {by(rule.within)}"
    elif rule.covers:
        words = f"resized to cover {by(rule.covers)}"
    else:
        words = "not resized"
    if rule.multiple > 1:
        words += f", in multiples of {rule.multiple}"
    return words


def _filtered(pixels: Array, size: Size, preprocessing: Preprocessing) -> Array:
    """Resize with antialiasing, as Pillow and torchvision do."""
    method = Image.Resampling[preprocessing.interpolation.upper()]
    whole = pixels.dtype == np.uint8 and pixels.shape[-1] == 3
    planes = [pixels] if whole else np.moveaxis(pixels, -1, 0)
    resized = [Image.fromarray(plane).resize((size[1], size[0]), method) for plane in planes]
    return np.dstack([np.asarray(plane) for plane in resized])
