"""Take a look away from images, as far as that can be done.

Each function takes levels, [images, height, width, channels], and gives float32 levels.
"""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions.looks import JPEG_BLOCK
from weaklink.conditions.pixels import luminance

# `smoothed` averages over grids of blocks that are shifted by these rows and columns. None of them
# shares a border with JPEG's own grid.
GRID_SHIFTS = ((1, 3), (2, 6), (3, 1), (4, 4), (5, 7), (6, 2), (7, 5))
# These three are at right angles, so noise is as strong along each: grey, and two of colour.
COLOUR_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
# Made-up colours vary over a grid with this many cells on a side.
COLOUR_CELLS = 3


def sharpened(levels: Array, sigma: float, most_gain: float) -> Array:
    """Undo a Gaussian blur with Wiener's filter, which amplifies no detail by much more than this."""
    # It is slow to import, and few audits get here.
    from scipy import fft

    rows, columns = (np.pi * np.arange(side) / side for side in levels.shape[1:3])
    kept = np.exp(-0.5 * sigma**2 * (rows[:, None] ** 2 + columns**2))[..., None]
    floor = 1 / (2 * most_gain) ** 2
    gains = (kept * (1 + floor) / (kept**2 + floor)).astype(np.float32)
    spectrum = fft.dctn(levels.astype(np.float32), axes=(1, 2))
    return np.asarray(fft.idctn(spectrum * gains, axes=(1, 2)))


def smoothed(levels: Array, threshold: float) -> Array:
    """Remove noise and JPEG's blocks, and keep edges: drop each block's cosines below this size."""
    from scipy import fft

    images, height, width, channels = levels.shape
    axes = (COLOUR_AXES if channels == len(COLOUR_AXES) else np.eye(channels)).astype(np.float32)
    planes = np.moveaxis(levels @ axes.T, -1, 1)
    cosines = fft.dct(np.eye(JPEG_BLOCK, dtype=np.float32), axis=0, norm="ortho")
    total = np.zeros_like(planes)
    for top, left in GRID_SHIFTS:
        ends = (top, -(top + height) % JPEG_BLOCK), (left, -(left + width) % JPEG_BLOCK)
        padded = np.pad(planes, ((0, 0), (0, 0), *ends), mode="symmetric")
        grid = (images * channels, -1, JPEG_BLOCK, padded.shape[3] // JPEG_BLOCK, JPEG_BLOCK)
        spectra = cosines @ padded.reshape(grid).swapaxes(2, 3) @ cosines.T
        is_kept = np.abs(spectra) > threshold
        is_kept[..., 0, 0] = True
        blocks = cosines.T @ (spectra * is_kept) @ cosines
        restored = blocks.swapaxes(2, 3).reshape(padded.shape)
        total += restored[:, :, top : top + height, left : left + width]
    return np.asarray(np.moveaxis(total, 1, -1) @ axes / len(GRID_SHIFTS))


def coloured(levels: Array, strength: float, generators: Sequence[np.random.Generator]) -> Array:
    """Lay soft random colours, of about this many levels, over images, and keep their grey levels."""
    from scipy import ndimage

    cells = np.stack([x.normal(size=(COLOUR_CELLS, COLOUR_CELLS, 3)) for x in generators])
    cells -= luminance(cells)[..., None]
    zoom = (1, levels.shape[1] / COLOUR_CELLS, levels.shape[2] / COLOUR_CELLS, 1)
    return np.asarray(levels + strength * ndimage.zoom(cells, zoom, np.float32, order=1))
