"""Small pictures of what the model saw, with its maps laid over them."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from weaklink.arrays import Array
from weaklink.data.images.preprocessing import levels
from weaklink.data.schema import Preprocessing
from weaklink.subject.prepared import Prepared

# These sizes are in pixels.
SIDE = 88
MAP_SIDE = 132
LEAST_PATCH = 9
SIGNAL_HEIGHT = 32
# A patch spans about this many of a layer's cells.
PATCH_CELLS = 4
# In a layer with fewer cells than this on a side, a patch would be most of the image.
FEWEST_CELLS = 6
# A picture is black if this share of its pixels is below this level.
BLACK_SHARE = 0.97
BLACK_LEVEL = 24
# A patch is judged when it is cut, and again when its page is drawn. So many are remembered.
JUDGED_PICTURES = 2048
# An image of up to this side is kept nearly as it is, since every flaw would be enlarged.
TINY_SIDE = 64


def picture(data: Prepared, row: int) -> Image.Image:
    """Opens an image in RGB, at the model's size. Values of no known range are stretched."""
    if data.preprocessing is None:
        return from_input(data, data.inputs.read([row]))
    pixels = data.reader.fitted(row, data.preprocessing)
    # Padding of that kind turns even an 8-bit image into floats.
    if pixels.dtype == np.uint8 or data.preprocessing.pad_after_scaling:
        return as_image(levels(pixels, data.preprocessing).round())
    return _stretched(pixels)


def from_input(data: Prepared, values: Array) -> Image.Image:
    """Turns one model-ready input back into a picture, undoing its preprocessing where it can."""
    pixels = data.input_format.unarrange(values.reshape(data.input_format.shape)).astype(np.float32)
    if (how := data.preprocessing) is None:
        return _stretched(pixels)
    rgb = slice(None, None, -1 if how.channel_order == "bgr" else 1)
    if how.per_image:
        return _stretched(pixels[..., rgb])
    unscaled = (pixels * how.std + how.mean) / how.scale
    return as_image(unscaled[..., rgb].round())


def seen_picture(data: Prepared, row: int) -> Image.Image:
    """Opens an image as bright as the model sees it, so that a wrong white level shows."""
    if data.preprocessing is None:
        return picture(data, row)
    return _at_levels(data.reader.fitted(row, data.preprocessing), data.preprocessing)


def _at_levels(pixels: Array, preprocessing: Preprocessing) -> Image.Image:
    values = levels(pixels, preprocessing)
    # A model that scales each image by its own values sees the same at any brightness.
    return _stretched(values) if preprocessing.per_image else as_image(values)


def input_pictures(data: Prepared) -> dict[str, bytes]:
    """Encodes a few images of different classes, as the model sees them and as they are stored."""
    pictures = {}
    for number, row in enumerate(data.reader.preview_rows):
        seen = seen_picture(data, row)
        pictures[f"input-{number}"] = jpeg(seen)
        if data.preprocessing is not None:
            stored = _at_levels(data.reader.preview(row), data.preprocessing)
            if stored.size != seen.size:
                pictures[f"stored-{number}"] = jpeg(stored)
    return pictures


def _stretched(values: Array) -> Image.Image:
    """Makes the lowest value black, and the highest white."""
    values = values.astype(np.float32)
    return as_image((values - values.min()) / max(np.ptp(values), 1e-12) * 255)


def as_image(pixels: Array) -> Image.Image:
    """Makes an RGB picture of levels from 0 to 255, [*size, channels].

    A volume shows its middle slice, and a signal becomes a strip.
    """
    while pixels.ndim > 3:
        pixels = pixels[len(pixels) // 2]
    if pixels.ndim == 2:
        pixels = np.repeat(pixels[None], SIGNAL_HEIGHT, axis=0)
    shown = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]
    return Image.fromarray(shown.clip(0, 255).astype(np.uint8)).convert("RGB")


def jpeg(image: Image.Image, side: int = SIDE) -> bytes:
    """Encodes a picture, resized and padded to a square."""
    method = Image.Resampling.BICUBIC if max(image.size) < side else Image.Resampling.LANCZOS
    return plain_jpeg(ImageOps.pad(image, (side, side), method))


def plain_jpeg(image: Image.Image, quality: int = 80, **options: Any) -> bytes:
    """Encodes a picture at the size that it has. The options are Pillow's."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, **options)
    return buffer.getvalue()


def thumbnail(image: Image.Image, side: int) -> bytes:
    """Encodes a picture in its own proportions, shrunk to this side if it is larger."""
    if max(image.size) <= TINY_SIDE:
        return plain_jpeg(image, quality=92, subsampling=0, optimize=True)
    side = min(side, max(image.size))
    return plain_jpeg(ImageOps.contain(image, (side, side), Image.Resampling.LANCZOS))


def is_black(content: bytes) -> bool:
    """Tells whether a JPEG file is too dark to show anything."""
    return _dark_share(content) >= BLACK_SHARE


@functools.lru_cache(JUDGED_PICTURES)
def _dark_share(content: bytes) -> float:
    with Image.open(io.BytesIO(content)) as image:
        red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), -1, 0)
    is_dark = np.maximum(np.maximum(red, green), blue) < BLACK_LEVEL
    return float(np.count_nonzero(is_dark) / is_dark.size)


def has_patches(size: tuple[int, ...]) -> bool:
    """Tells whether a position in a map of this size stands for only a part of the image."""
    return len(size) == 2 and min(size) >= FEWEST_CELLS


def patch(image: Image.Image, size: tuple[int, ...], position: int) -> Image.Image:
    """Cuts out the square around one position of a map of this size, counted row by row."""
    if len(size) != 2:
        return image
    row, column = divmod(position, size[1])
    shorter = min(image.size)
    side = min(max(PATCH_CELLS * shorter // min(size), shorter // 5, LEAST_PATCH), shorter)
    left = int(np.clip((column + 0.5) * image.width / size[1] - side / 2, 0, image.width - side))
    top = int(np.clip((row + 0.5) * image.height / size[0] - side / 2, 0, image.height - side))
    return image.crop((left, top, left + side, top + side))


def _at_one_size(image: Image.Image, values: Array, side: int) -> tuple[Array, Array]:
    """Resizes an image to [height, width, 3], and a map of any rank to [height, width, 1]."""
    image = ImageOps.contain(image, (side, side), Image.Resampling.BICUBIC)
    while values.ndim > 2:
        values = values[len(values) // 2]
    plane = Image.fromarray(np.atleast_2d(values).astype(np.float32))
    plane = plane.resize(image.size, Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32), np.asarray(plane)[..., None]


def heat(image: Image.Image, values: Array, side: int = MAP_SIDE) -> Image.Image:
    """Draws a map of values from 0 to 1 as a glow on a dim grey copy of the image."""
    pixels, strength = _at_one_size(image, values.clip(0, 1) ** 0.7, side)
    glow = np.clip(strength * [3, 2, 1.4] - [0, 0.5, 0.8], 0, 1) * 255
    grey = pixels.mean(axis=2, keepdims=True) * 0.55
    return as_image(np.maximum(glow, grey * (1 - strength)))


def region(image: Image.Image, values: Array, threshold: float) -> Image.Image:
    """Dims the image wherever the map is below the threshold."""
    pixels, strength = _at_one_size(image, values, MAP_SIDE)
    is_on = (strength >= threshold) & (strength > 0)
    return as_image(np.where(is_on, pixels * 0.85 + [38, 30, 0], pixels * 0.35))
