"""What a camera or a scene can do to an image.

Each function takes *levels*: [images, *size, channels], in RGB order, from 0 to 255. It returns new
levels of the same shape, which may lie outside that range until `stored_like` brings them back.
"""

import io
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images.pixels import LUMA

WHITE = 255


def stored_like(levels: Array, original: Array) -> Array:
    """Clips levels to black and white, and rounds them if the original has 8 bits, as a camera does."""
    if levels.dtype == np.uint8:
        return levels.astype(original.dtype, copy=False)
    clipped = levels.clip(0, WHITE)
    if original.dtype == np.uint8:
        np.rint(clipped, out=clipped)
    return clipped.astype(original.dtype, copy=False)


def luminance(levels: Array) -> Array:
    """Gives each pixel's grey level: [..., channels] -> [...]."""
    if levels.shape[-1] == len(LUMA):
        return np.asarray(levels.astype(np.float32, copy=False) @ LUMA)
    return np.asarray(levels.mean(axis=-1, dtype=np.float32))


def exposed(levels: Array, factor: float) -> Array:
    return levels * np.float32(factor)


def with_contrast(levels: Array, factor: float) -> Array:
    """Scales each pixel's distance from its image's mean level."""
    means = levels.mean(axis=tuple(range(1, levels.ndim)), keepdims=True).astype(np.float32)
    return np.asarray(exposed(levels, factor) + means * np.float32(1 - factor))


def tinted(levels: Array, gains: npt.ArrayLike, offsets: npt.ArrayLike = 0) -> Array:
    """Multiplies each colour channel by its gain, and then adds its offset."""
    # NumPy is several times quicker along a whole row of pixels than along three channels.
    width, channels = levels.shape[-2:]
    rows = levels.reshape(-1, width * channels)
    row_gains = np.resize(np.asarray(gains, np.float32), width * channels)
    row_offsets = np.resize(np.asarray(offsets, np.float32), width * channels)
    return np.asarray(rows * row_gains + row_offsets).reshape(levels.shape)


def with_blue_cast(levels: Array, share: float) -> Array:
    return tinted(levels, (1 - share, 1, 1 + share))


def with_warm_cast(levels: Array, share: float) -> Array:
    return with_blue_cast(levels, -share)


def grey(levels: Array) -> Array:
    return np.stack([luminance(levels)] * levels.shape[-1], axis=-1)


def with_red_and_blue_swapped(levels: Array) -> Array:
    return levels[..., ::-1]


def blurred(levels: Array, sigma: float) -> Array:
    """Applies a Gaussian with this standard deviation, in pixels. The image is mirrored at its edges."""
    # scipy.ndimage is slow to import, and most commands never get here.
    from scipy import ndimage

    spatial_axes = tuple(range(1, levels.ndim - 1))
    return np.asarray(ndimage.gaussian_filter(levels, sigma, output=np.float32, axes=spatial_axes))


def noisy(levels: Array, sigma: float, generators: Sequence[np.random.Generator]) -> Array:
    """Adds Gaussian noise with this standard deviation, in levels. Each image has its own generator."""
    noise = [generator.standard_normal(levels.shape[1:], np.float32) for generator in generators]
    return np.asarray(levels + np.float32(sigma) * np.stack(noise))


def compressed(levels: Array, quality: float) -> Array:
    """Saves each image as a JPEG of this quality, and reads it back. It takes 1 or 3 channels."""
    is_grey = levels.shape[-1] == 1
    results = []
    for image in stored_like(levels, np.empty(0, np.uint8)):
        file = io.BytesIO()
        picture = Image.fromarray(image[..., 0] if is_grey else image)
        picture.save(file, "JPEG", quality=round(quality))
        results.append(np.asarray(Image.open(file)).reshape(image.shape))
    return np.stack(results)


def shifted(levels: Array, pixels: float) -> Array:
    """Moves flat images to the right and down. Their first row and column fill the gap."""
    step = round(pixels)
    _, height, width, _ = levels.shape
    padded = np.pad(levels, ((0, 0), (step, 0), (step, 0), (0, 0)), mode="edge")
    return padded[:, :height, :width]


def shifted_frame(size: Sequence[int], pixels: float) -> Array:
    """Says where `shifted` puts an input: left, top, right and bottom, in fractions of the input."""
    corner = round(pixels) / np.array(size[::-1])
    return np.concatenate([corner, corner + 1])


def rescaled(levels: Array, factor: float) -> Array:
    """Zooms flat images about their centres. An image's mean colour fills any gap around it.

    A mirrored edge would look more natural, but would show objects that the labels lack.
    """
    _, height, width, channels = levels.shape
    left, top, right, bottom = _rescaled_box((height, width), factor)
    results = np.empty_like(levels)
    for image, result in zip(levels, results, strict=True):
        for channel in range(channels):
            plane = image[..., channel]
            picture = Image.fromarray(plane)
            canvas = Image.new(picture.mode, picture.size, round(float(plane.mean())))
            resized = picture.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
            canvas.paste(resized, (left, top))
            result[..., channel] = canvas
    return results


def rescaled_frame(size: Sequence[int], factor: float) -> Array:
    """Says where `rescaled` puts an input: left, top, right and bottom, in fractions of the input."""
    return np.asarray(np.array(_rescaled_box(size, factor)) / np.tile(size[::-1], 2))


def _rescaled_box(size: Sequence[int], factor: float) -> tuple[int, int, int, int]:
    height, width = (max(round(side * factor), 1) for side in size)
    top = (size[0] - height) // 2
    left = (size[1] - width) // 2
    return left, top, left + width, top + height
