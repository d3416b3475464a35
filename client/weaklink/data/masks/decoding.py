"""Decode one mask to its values."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from weaklink.arrays import Array
from weaklink.data.images.image_files import open_image
from weaklink.data.masks.values import COLOUR, TRANSPARENT, colour_values

# A plane is the part of a file that holds the mask. "stored" and "colours" differ only for a file
# with a palette, where "stored" means its indices.
Plane = Literal["stored", "colours", "alpha"]


@dataclass(frozen=True)
class Decoded:
    # The shape is [height, width].
    values: Array
    # If the values are a palette's indices, this has each index's colour, as a value.
    palette: Array | None = None
    is_jpeg: bool = False
    has_varying_alpha: bool = False


def decode_mask(stored: bytes | Array, plane: Plane) -> Decoded:
    """Decode a mask from a file's content, or from an array.

    It raises ValueError or OSError, whose text says what is wrong with the mask.
    """
    if not isinstance(stored, bytes):
        return Decoded(_whole_numbers(stored))
    with open_image(stored) as opened:
        is_jpeg = opened.format in ("JPEG", "MPO")
        image = ImageOps.exif_transpose(opened)
    if image.mode == "P" and plane == "stored":
        return Decoded(np.asarray(image), _palette(image))
    if image.mode != "P" and len(image.getbands()) == 1:
        return Decoded(_whole_numbers(np.asarray(image)), is_jpeg=is_jpeg)
    if not image.has_transparency_data:
        return Decoded(colour_values(np.asarray(image.convert("RGB"))), is_jpeg=is_jpeg)
    return _with_alpha(np.asarray(image.convert("RGBA")), plane)


def _whole_numbers(values: Array) -> Array:
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype == np.uint8:
        return values
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and not (values % 1).any())
    if not is_whole or max(-float(values.min()), float(values.max())) >= COLOUR:
        raise ValueError(f"its values are not whole numbers below {COLOUR:,}")
    return values.astype(np.int32)


def _palette(image: Image.Image) -> Array:
    entries = np.reshape(image.getpalette() or [], (-1, 3))
    colours = np.zeros((256, 3), np.uint8)
    colours[: len(entries)] = entries
    return colour_values(colours)


def _with_alpha(pixels: Array, plane: Plane) -> Decoded:
    alpha = pixels[..., 3]
    if plane == "alpha":
        return Decoded(alpha)
    values = colour_values(pixels[..., :3])
    most_opaque = int(alpha.max())
    is_opaque = alpha.min() == most_opaque > 0
    # Some tools write the mask to all four channels.
    if is_opaque or (most_opaque and np.array_equal(alpha, values)):
        return Decoded(values)
    visible = np.where(alpha > most_opaque // 2, values, np.int32(TRANSPARENT))
    return Decoded(visible, has_varying_alpha=True)
