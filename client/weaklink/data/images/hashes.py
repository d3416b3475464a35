"""Hashes that answer two questions about an image or a mask.

Is it the same file as before? `content_hash` says so. Records store that hash, so it must never
change. Is it the same picture as another, perhaps in another format? `value_hash` says so.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from weaklink.arrays import Array


def content_hash(item: Path | bytes | Image.Image | Array) -> str:
    """Hash an image as it is stored: the bytes of its file, or its values if it has no file."""
    if isinstance(item, Path):
        item = item.read_bytes()
    if isinstance(item, bytes):
        return hashlib.sha256(item).hexdigest()
    return value_hash(np.asarray(item))


def value_hash(values: Array) -> str:
    """Hash a decoded image, with its type and shape. A PNG and a BMP of one picture agree in it."""
    hashed = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    hashed.update(np.ascontiguousarray(values).data)
    return hashed.hexdigest()


def first_copies(hashes: Sequence[str]) -> Array:
    """Give each image the row of the first image that has the same hash: [images]."""
    _, first_rows, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first_rows[groups])


def distinct_rows(hashes: Sequence[str]) -> Array:
    """List the rows of the images that repeat no earlier image, in rising order."""
    return np.unique(first_copies(hashes))


def fingerprint(value: object) -> str:
    """Hash anything that can be written as JSON, such as the names and hashes of a set of images."""
    return content_hash(json.dumps(value).encode())
