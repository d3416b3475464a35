"""Restore masks that JPEG or antialiasing has blurred.

Blur scatters values around each true one, and mixes true values along the edges between regions.
The true values are those that fill calm areas. Every pixel is then given the nearest of them.
"""

from collections.abc import Collection

import numpy as np

from weaklink.arrays import Array
from weaklink.data.masks.tally import CALM, NOISE, SIDES, edge_pixels, neighbours, translated
from weaklink.data.masks.values import COLOUR, OTHER, WHITE, channels, distance

# Blur scatters a true value this far, but leaves most of its pixels within the core.
SCATTER = 24
CORE = 8
# At least this share of the pixels that are scattered around a true value lie in its core.
LEAST_CORE = 0.45
# At least this share of them are calm, and at least this many.
LEAST_CALM = 0.2
FEWEST_CALM_PIXELS = 16
# A true value may lie near another, if at least this share of its core is flat.
LEAST_FLAT = 0.25
# Specks are at least this share of the edges of a blurred mask.
LEAST_SPECKS = 0.1
# The true values account for at least this share of the calm pixels.
LEAST_EXPLAINED = 0.9
# A value whose flat areas cover this share of the masks is a class, and no noise.
LEAST_AREA = 0.03
# A photograph has thousands of values that could be tried as true ones.
MOST_TRIED = 300
# A pixel on an edge may belong to a region that lies within this many pixels.
REACH = 4


def is_blurred(tally: Array) -> bool:
    """Tell whether one mask has stray values, which occur mostly as specks and fill no area.

    One such value may be an outline, and low ones may be thin classes.
    """
    values = tally["value"]
    strays = tally[2 * tally["specks"] >= tally["pixels"]]
    is_16_bit = ((values > WHITE) & (values < COLOUR)).any()
    has_mixture = ((strays["value"] > SCATTER) & (strays["value"] != WHITE)).any()
    if len(strays) < 2 or is_16_bit or not has_mixture:
        return False
    if np.isin(strays["value"], range(WHITE - NOISE, WHITE)).any():
        return True  # The best JPEG leaves only a few such specks.
    edges = np.sum(tally["pixels"] - tally["flat"])
    return bool(strays["specks"].sum() >= LEAST_SPECKS * edges)


def true_values(tally: Array, declared: Collection[int], usual: Collection[int]) -> list[int]:
    """Find the values that blurred masks had, in rising order, or raise ValueError.

    `declared` are values that the user says they may have, and `usual` ones that masks often have.
    """
    true: set[int] = set()
    for centre in _centres(tally):
        known = [*_within(2 * CORE, centre, declared), *_within(CORE, centre, usual)]
        true.add(known[0] if known else centre)
    # A small or thin region has no calm area, and is known only if it is declared, or white on grey.
    is_grey = tally["value"].max() <= WHITE
    for value in [*declared, WHITE] if is_grey else declared:
        is_new = not _within(2 * SCATTER, value, true)
        if is_new and _within(CORE, value, tally["value"].tolist()):
            true.add(value)
    values = sorted(true)
    _require_explained(tally, values)
    return values


def _centres(tally: Array) -> list[int]:
    """Find the peaks among the calm pixels' values, the largest first."""
    tally = tally[tally["value"] != OTHER]
    centres: list[int] = []
    untried = tally["calm"].copy()
    for _ in range(MOST_TRIED):
        if not untried.any():
            break
        value = int(tally["value"][untried.argmax()])
        gaps = distance(tally["value"], np.array(value))
        core = tally[gaps <= CORE]
        scattered = tally[gaps <= SCATTER]
        stands_apart = not _within(SCATTER, value, centres)
        if _is_flat_area(core, scattered) or (stands_apart and _is_peak(core, scattered)):
            centres.append(value)
        untried[gaps <= 2 * CORE] = 0
    return centres


def _is_peak(core: Array, scattered: Array) -> bool:
    pixels = scattered["pixels"].sum()
    is_calm = scattered["calm"].sum() >= max(LEAST_CALM * pixels, FEWEST_CALM_PIXELS)
    return bool(is_calm and core["pixels"].sum() >= LEAST_CORE * pixels)


def _is_flat_area(core: Array, scattered: Array) -> bool:
    """Tell whether a value fills flat areas, which show it even within another's scatter."""
    least = max(LEAST_FLAT * core["pixels"].sum(), LEAST_AREA * scattered["pixels"].sum())
    return bool(core["flat"].sum() >= max(least, FEWEST_CALM_PIXELS))


def _within(reach: int, value: int, others: Collection[int]) -> list[int]:
    """List the other values that lie within `reach` of this one, the nearest first."""
    candidates = np.array(list(others), np.int32)
    gaps = distance(candidates, np.array(value))
    return [int(candidates[place]) for place in np.argsort(gaps) if gaps[place] <= reach]


def _require_explained(tally: Array, values: list[int]) -> None:
    if not values:
        raise ValueError("no value fills an area")
    gaps = distance(tally["value"], np.array(values)[_nearest(tally["value"], values)])
    if tally["calm"][gaps <= SCATTER].sum() < LEAST_EXPLAINED * tally["calm"].sum():
        raise ValueError("too many of their pixels are near no value that fills an area")
    if _are_too_close(tally, values):
        raise ValueError("their values are too close together to be told from the noise")


def _are_too_close(tally: Array, values: list[int]) -> bool:
    """Tell whether the values differ by less than JPEG's noise, as class indices do."""
    low = tally[tally["value"] <= SCATTER]
    areas = np.sum(low["flat"] >= LEAST_AREA * tally["pixels"].sum())
    steps = np.diff([value for value in values if value <= WHITE])
    is_all_noise = len(values) == 1 and len(tally) > 1
    return bool(areas > 1 or is_all_noise or (steps <= CORE).any())


def _nearest(values: Array, true: list[int]) -> Array:
    """Give each value the place of the nearest true one."""
    from scipy.spatial import KDTree

    return np.asarray(KDTree(channels(np.array(true))).query(channels(values))[1], np.int16)


def restored(mask: Array, true: list[int]) -> Array:
    """Give each pixel its place among the true values: [height, width]."""
    places = translated(mask, lambda values: _nearest(values, true))
    if len(true) > 2:
        _mend_mixtures(mask, places, true)
    return places


def _mend_mixtures(mask: Array, places: Array, true: list[int]) -> None:
    """Give a pixel that mixes two regions to one of them, though a third value may be nearer."""
    rows, columns = edge_pixels(mask)
    is_rough = distance(neighbours(mask, rows, columns, SIDES), mask[rows, columns]).max(0) > CALM
    rows = rows[is_rough]
    columns = columns[is_rough]
    calm_places = places.copy()
    calm_places[rows, columns] = -1
    steps = np.concatenate([SIDES * length for length in range(1, REACH + 1)])
    regions = neighbours(calm_places, rows, columns, steps)

    is_between = ((regions >= 0) & (regions != regions.max(axis=0))).any(axis=0)
    is_mixture = is_between & (regions != places[rows, columns]).all(axis=0)
    rows = rows[is_mixture]
    columns = columns[is_mixture]
    regions = regions[:, is_mixture]
    differences = channels(np.array(true))[regions] - channels(mask[rows, columns])
    gaps = np.where(regions >= 0, np.linalg.norm(differences, axis=-1), np.inf)
    places[rows, columns] = regions[gaps.argmin(axis=0), np.arange(len(rows))]
