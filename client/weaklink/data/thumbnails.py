"""Small pictures of what the model saw."""

import io

import numpy as np
from PIL import Image, ImageOps

from weaklink.data.inputs import fitted
from weaklink.data.prepare import Prepared
from weaklink_proto.tensors import Array

SIDE = 88
SIGNAL_HEIGHT = 32


def picture(data: Prepared, row: int) -> Image.Image:
    """In RGB, at the model's size. Model-ready values are stretched to fill the range."""
    if data.how is None:
        return stretched(data.frame.unarrange(data.inputs.read([row])[0]))
    pixels = fitted(data.dataset, row, data.frame, data.how)
    return as_image(pixels) if pixels.dtype == np.uint8 else stretched(pixels)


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
    buffer, enlarging = io.BytesIO(), max(image.size) < side
    method = Image.Resampling.BICUBIC if enlarging else Image.Resampling.LANCZOS
    ImageOps.pad(image, (side, side), method).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
