"""Bring pixels to the model's size: by a crop, by squashing, or by padding."""

import math

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.schema import Preprocessing

Size = tuple[int, ...]


def geometry_of(preprocessing: Preprocessing) -> tuple[object, ...]:
    """Preprocessings that agree in this give the same pixels from `fit`."""
    return (
        preprocessing.resize,
        preprocessing.pad,
        preprocessing.pad_value,
        preprocessing.pad_in_corner,
        preprocessing.interpolation,
        preprocessing.sampling,
    )


def fit(
    pixels: Array, size: Size, preprocessing: Preprocessing, padding: int | None = None
) -> Array:
    """Resize [*size, channels], then crop or pad about the centre. Gives uint8 or float32."""
    own = pixels.shape[:-1]
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
    if own == size and preprocessing.resize in (None, size):
        return pixels
    if len(size) != 2:
        raise ValueError(f"its size is {list(own)}, and the model takes {list(size)}")
    resized = _resized_size(own, size, preprocessing)
    pixels = (
        _sampled(pixels, resized, preprocessing)
        if preprocessing.sampling
        else _filtered(pixels, resized, preprocessing)
    )
    top, left = _corner(resized, size, preprocessing)
    if not preprocessing.pad:
        return pixels[-top : size[0] - top, -left : size[1] - left]
    white = 255 if pixels.dtype == np.uint8 else preprocessing.white or 65535
    grey = preprocessing.pad_value * white / 255 if padding is None else padding
    padded = np.full((*size, pixels.shape[-1]), grey, pixels.dtype)
    padded[top : top + resized[0], left : left + resized[1]] = pixels
    return padded


def extent_in_input(own: Size, size: Size, preprocessing: Preprocessing) -> Array:
    """Where `fit` puts an image of this size: left, top, right and bottom, in fractions of the input."""
    resized = _resized_size(own, size, preprocessing)
    corner = np.array(_corner(resized, size, preprocessing))
    return np.concatenate([(corner / size)[::-1], ((corner + resized) / size)[::-1]])


def _corner(resized: Size, size: Size, preprocessing: Preprocessing) -> Size:
    """The input's pixel at which the resized image starts. It is negative where that is cropped."""
    gaps = [wanted - side for wanted, side in zip(size, resized, strict=True)]
    if not preprocessing.pad:
        return tuple(-round(-gap / 2) for gap in gaps)
    return tuple(0 if preprocessing.pad_in_corner else gap // 2 for gap in gaps)


def _resized_size(own: Size, size: Size, preprocessing: Preprocessing) -> Size:
    if isinstance(preprocessing.resize, tuple):
        return preprocessing.resize
    scales = [wanted / side for wanted, side in zip(size, own, strict=True)]
    scale = (
        min(scales) if preprocessing.pad else max(*scales, (preprocessing.resize or 0) / min(own))
    )
    # YOLO's letterbox rounds to the nearest pixel, and the rest round down.
    if preprocessing.pad_value and not preprocessing.pad_in_corner:
        return tuple(max(round(side * scale), 1) for side in own)
    return tuple(max(math.floor(side * scale + 1e-6), 1) for side in own)


def _filtered(pixels: Array, size: Size, preprocessing: Preprocessing) -> Array:
    """With antialiasing, as Pillow and torchvision resize."""
    method = Image.Resampling[preprocessing.interpolation.upper()]
    whole = pixels.dtype == np.uint8 and pixels.shape[-1] == 3
    planes = [pixels] if whole else np.moveaxis(pixels, -1, 0)
    return np.dstack(
        [np.asarray(Image.fromarray(plane).resize((size[1], size[0]), method)) for plane in planes]
    )


def _sampled(pixels: Array, size: Size, preprocessing: Preprocessing) -> Array:
    """With no antialiasing, as ONNX's Resize does it."""
    values = pixels
    for axis, wanted in enumerate(size):
        side = values.shape[axis]
        targets = np.arange(wanted)
        if preprocessing.sampling == "align_corners":
            places = targets * (side - 1) / max(wanted - 1, 1)
        elif preprocessing.sampling == "asymmetric":
            # In float32, as ONNX Runtime works, since a whole number can round either way.
            places = targets.astype(np.float32) / (np.float32(wanted) / np.float32(side))
        else:
            places = np.clip((targets + 0.5) * side / wanted - 0.5, 0, side - 1)
        if preprocessing.interpolation == "nearest":
            nearest = (
                np.floor(places)
                if preprocessing.sampling == "asymmetric"
                else np.ceil(places - 0.5)
            )
            values = values.take(nearest.astype(int), axis)
        else:
            before = np.floor(places).astype(int)
            after = np.minimum(before + 1, side - 1)
            share = (places - before).reshape(-1, *[1] * (2 - axis))
            values = values.take(before, axis) * (1 - share) + values.take(after, axis) * share
    return (np.round(values) if pixels.dtype == np.uint8 else values).astype(pixels.dtype)
