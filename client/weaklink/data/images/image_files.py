"""Decode an image file to the values that it stores."""

import contextlib
import io
import re
import threading
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from weaklink.arrays import Array

# This is five times as many as a 200-megapixel phone takes.
MOST_PIXELS = 1_000_000_000
# Images above this size are decoded one at a time, which bounds the memory.
HUGE_PIXELS = 50_000_000
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# Each pattern matches the start of a file that Pillow cannot read, and comes with advice.
OTHER_FORMATS = {
    rb".{128}DICM": "it is DICOM: apply its window and convert it to PNG, as with dcm2pnm",
    rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)": "it is HEIC: convert it to JPEG or PNG",
    rb"....ftyp": "it is a video: save its frames as images",
    rb".{344}n[+i]1\x00": "it is NIfTI: save the volumes in an .npz",
    rb"\xff\x0a|....JXL ": "it is JPEG XL: convert it to PNG",
    rb"\x93NUMPY": "it is a NumPy array: save all the arrays in one .npz",
    rb"version https://git-lfs": "it is a Git LFS pointer: run `git lfs pull`",
}


_huge_image = threading.Lock()
_limit_lock = threading.Lock()
# Each open image pushes the limit that it found, so the last one to close restores the original.
_saved_limits: list[int | None] = []


@contextlib.contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Lift Pillow's limit on pixels, which is global, only while some thread is decoding."""
    with _limit_lock:
        _saved_limits.append(Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        with _limit_lock:
            Image.MAX_IMAGE_PIXELS = _saved_limits.pop()


@contextlib.contextmanager
def open_image(content: bytes) -> Iterator[Image.Image]:
    """Open a file's content with Pillow.

    It raises ValueError or OSError, whose text says what is wrong with the file.
    """
    with _without_pillows_limit():
        try:
            image = Image.open(io.BytesIO(content))
        except UnidentifiedImageError:
            for start, advice in OTHER_FORMATS.items():
                if re.match(start, content, re.S):
                    raise ValueError(advice) from None
            raise ValueError("not an image in a known format") from None
        if (pixels := image.width * image.height) > MOST_PIXELS:
            raise ValueError(
                f"it has {pixels / 1e6:,.0f} megapixels, and the limit is "
                f"{MOST_PIXELS / 1e6:,.0f}: shrink it, or cut it into tiles"
            )
        with image, _huge_image if pixels > HUGE_PIXELS else contextlib.nullcontext():
            yield image


def decode_file(content: bytes, channels: int, axes: int) -> Array:
    """Decode a file to [*size, channels], for a model with this many channels and spatial axes."""
    with open_image(content) as image:
        if len(pages := _full_pages(image)) > 1:
            return _stacked_pages(image, pages, channels, axes)
        if not _has_16_bit_colour(image):
            return upright_values(image, channels)
        high = upright_values(image, len(image.getbands()))
    return np.asarray(high.astype(np.uint16) << 8 | _low_bytes(content))


def upright_size(stored: bytes | Image.Image) -> tuple[int, int]:
    """Read an image's height and width, once it is upright, from its header alone."""
    opened = open_image(stored) if isinstance(stored, bytes) else contextlib.nullcontext(stored)
    with opened as image:
        # A PNG's own method would decode it, in search of a tag after its pixels.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        # Pillow gives a TIFF's size upright already.
        is_on_its_side = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        return image.size if is_on_its_side else (image.height, image.width)


def upright_values(image: Image.Image, channels: int) -> Array:
    """Turn the image upright, in place, and give its values: [height, width, channels]."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F":
        return np.asarray(image)[..., None]
    if image.mode.startswith("I"):
        values = np.asarray(image)[..., None]
        return values.astype(np.uint16) if 0 <= values.min() <= values.max() < 65536 else values
    if channels not in MODES:
        raise ValueError(f"the model takes {channels} channels; save such images in an .npz")
    # Alpha is dropped, as PyTorch's and Keras's loaders drop it in training.
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != MODES[channels]:
        image = image.convert(MODES[channels])
    return np.atleast_3d(np.asarray(image))


def _full_pages(image: Image.Image) -> list[int]:
    """List the pages of a TIFF that have the first one's size. Smaller pages are previews."""
    if image.format != "TIFF":
        return [0]  # An animation shows its first frame.
    size = image.size
    pages = [page.tell() for page in ImageSequence.Iterator(image) if page.size == size]
    image.seek(0)
    return pages


def _stacked_pages(image: Image.Image, pages: list[int], channels: int, axes: int) -> Array:
    """Stack a TIFF's pages as the depth of a volume, or else as the channels of one image."""
    frames = ImageSequence.Iterator(image)
    if axes == 3:
        return np.stack([upright_values(frames[page].copy(), channels) for page in pages])
    if len(image.getbands()) > 1 or len(pages) != channels:
        raise ValueError(
            f"it is a TIFF of {len(pages)} pages, which are not the model's {channels} channels: "
            "save each page as an image of its own"
        )
    return np.dstack([upright_values(frames[page].copy(), 1) for page in pages])


def _raw_mode(tile_arguments: object) -> str:
    """Name the way in which a tile's bytes are packed, such as "RGB;16B"."""
    return str(tile_arguments[0] if isinstance(tile_arguments, tuple) else tile_arguments)


def _has_16_bit_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", ())
    return any(re.fullmatch("RGB[AX]?;16[BLN]", _raw_mode(tile.args)) for tile in tiles)


def _low_bytes(content: bytes) -> Array:
    """Decode the low bytes of 16-bit colour.

    Pillow keeps only the high byte. With the byte order swapped, it keeps the low one.
    """
    native = "L" if np.little_endian else "B"
    with open_image(content) as image:
        tiles = getattr(image, "tile", [])
        for index, tile in enumerate(tiles):
            mode = _raw_mode(tile.args).replace("16N", f"16{native}")
            swapped = mode[:-1] + ("B" if mode.endswith("L") else "L")
            arguments = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            tiles[index] = tile._replace(args=arguments)
        return upright_values(image, len(image.getbands()))
