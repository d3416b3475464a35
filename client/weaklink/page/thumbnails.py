"""Small pictures of what the model saw."""

import io

import numpy as np
from PIL import Image, ImageOps

from weaklink.arrays import Array
from weaklink.data.images.preprocessing import levels
from weaklink.data.schema import Preprocessing
from weaklink.subject.prepared import Prepared

SIDE = 88
MAP_SIDE = 132
LEAST_PATCH = 9
SIGNAL_HEIGHT = 32
# A patch spans about this many of a layer's cells. With under this many on a side, it is most of the image.
PATCH_CELLS = 4
FEWEST_CELLS = 6
# A picture is black if this share of its pixels is below this level.
BLACK_SHARE = 0.97
BLACK_LEVEL = 24
# An image of up to this side is kept nearly as it is, since every flaw would be enlarged.
TINY_SIDE = 64


def picture(data: Prepared, row: int) -> Image.Image:
    """In RGB, at the model's size. Model-ready values are stretched to fill the range."""
    if data.preprocessing is None:
        return stretched(
            data.input_format.unarrange(data.inputs.read([row]).reshape(data.input_format.shape))
        )
    pixels = data.reader.fitted(row, data.preprocessing)
    # Padding of that kind turns even an 8-bit image into floats.
    if pixels.dtype == np.uint8 or data.preprocessing.pad_after_scaling:
        return as_image(levels(pixels, data.preprocessing).round().clip(0, 255).astype(np.uint8))
    return stretched(pixels)


def from_input(data: Prepared, values: Array) -> Image.Image:
    """One model-ready input, with its preprocessing undone where that can be."""
    pixels: Array = data.input_format.unarrange(values.reshape(data.input_format.shape)).astype(
        np.float32
    )
    if (how := data.preprocessing) is None:
        return stretched(pixels)
    pixels = pixels if how.per_image else (pixels * how.std + how.mean) / how.scale
    pixels = pixels[..., ::-1] if how.channel_order == "bgr" else pixels
    return (
        stretched(pixels)
        if how.per_image
        else as_image(pixels.round().clip(0, 255).astype(np.uint8))
    )


def seen_picture(data: Prepared, row: int) -> Image.Image:
    """As `picture`, but as bright as the model sees it, so that a wrong white level shows."""
    if data.preprocessing is None:
        return picture(data, row)
    return _at_levels(data.reader.fitted(row, data.preprocessing), data.preprocessing)


def _at_levels(pixels: Array, preprocessing: Preprocessing) -> Image.Image:
    values = levels(pixels, preprocessing)
    # A model that scales each image by its own values sees the same at any brightness.
    if preprocessing.per_image:
        return stretched(values)
    return as_image(values.clip(0, 255).astype(np.uint8))


def input_pictures(data: Prepared) -> dict[str, bytes]:
    """A few images of different classes, as the model sees them and as they are stored."""
    pictures = {}
    for number, row in enumerate(data.reader.preview_rows):
        seen = seen_picture(data, row)
        pictures[f"input-{number}"] = jpeg(seen)
        if data.preprocessing is not None:
            stored = _at_levels(data.reader.preview(row), data.preprocessing)
            if stored.size != seen.size:
                pictures[f"stored-{number}"] = jpeg(stored)
    return pictures


def stretched(values: Array) -> Image.Image:
    values = values.astype(np.float32)
    return as_image(((values - values.min()) / max(np.ptp(values), 1e-12) * 255).astype(np.uint8))


def as_image(pixels: Array) -> Image.Image:
    """From uint8 [*size, channels]. A volume shows its middle slice, and a signal is a strip."""
    while pixels.ndim > 3:
        pixels = pixels[len(pixels) // 2]
    if pixels.ndim == 2:
        pixels = np.repeat(pixels[None], SIGNAL_HEIGHT, axis=0)
    return Image.fromarray(pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., 0]).convert(
        "RGB"
    )


def jpeg(image: Image.Image, side: int = SIDE) -> bytes:
    enlarging = max(image.size) < side
    method = Image.Resampling.BICUBIC if enlarging else Image.Resampling.LANCZOS
    return plain_jpeg(ImageOps.pad(image, (side, side), method))


def plain_jpeg(image: Image.Image) -> bytes:
    """At the picture's own size."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()


def thumbnail(image: Image.Image, side: int) -> bytes:
    """In its own proportions, and never enlarged."""
    if max(image.size) > TINY_SIDE:
        side = min(side, max(image.size))
        return plain_jpeg(ImageOps.contain(image, (side, side), Image.Resampling.LANCZOS))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0, optimize=True)
    return buffer.getvalue()


def is_black(content: bytes) -> bool:
    with Image.open(io.BytesIO(content)) as image:
        brightest = np.asarray(image.convert("RGB")).max(axis=2)
    return bool(np.mean(brightest < BLACK_LEVEL) >= BLACK_SHARE)


def has_patches(size: tuple[int, ...]) -> bool:
    """Whether a position of a layer of this size stands for a part of the image."""
    return len(size) == 2 and min(size) >= FEWEST_CELLS


def patch(image: Image.Image, size: tuple[int, ...], position: int) -> Image.Image:
    """The square around one position of a layer of this size."""
    if len(size) != 2:
        return image
    (y, x) = divmod(position, size[1])
    shorter = min(image.size)
    side = min(max(PATCH_CELLS * shorter // min(size), shorter // 5, LEAST_PATCH), shorter)
    left, top = (
        int(np.clip((cell + 0.5) * whole / cells - side / 2, 0, whole - side))
        for cell, whole, cells in ((x, image.width, size[1]), (y, image.height, size[0]))
    )
    return image.crop((left, top, left + side, top + side))


def _enlarged(image: Image.Image, values: Array, side: int = MAP_SIDE) -> tuple[Array, Array]:
    """The image's pixels, and a map of any rank, at one size: [height, width, 3 and 1]."""
    image = ImageOps.contain(image, (side, side), Image.Resampling.BICUBIC)
    while values.ndim > 2:
        values = values[len(values) // 2]
    plane = Image.fromarray(np.atleast_2d(values).astype(np.float32))
    plane = plane.resize(image.size, Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32), np.asarray(plane)[..., None]


def heat(image: Image.Image, values: Array, side: int = MAP_SIDE) -> Image.Image:
    """A map from 0 to 1, glowing on a dim grey copy of the image."""
    pixels, strength = _enlarged(image, values.clip(0, 1) ** 0.7, side)
    glow = np.clip(strength * [3, 2, 1.4] - [0, 0.5, 0.8], 0, 1) * 255
    grey = pixels.mean(axis=2, keepdims=True) * 0.55
    return Image.fromarray(np.maximum(glow, grey * (1 - strength)).astype(np.uint8))


def region(image: Image.Image, values: Array, threshold: float) -> Image.Image:
    """The image, dimmed wherever the map is not above the threshold."""
    pixels, strength = _enlarged(image, values)
    on = (strength >= threshold) & (strength > 0)
    return Image.fromarray(
        np.where(on, pixels * 0.85 + [38, 30, 0], pixels * 0.35).astype(np.uint8)
    )
