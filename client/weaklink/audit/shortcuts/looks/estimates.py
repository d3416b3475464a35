"""Estimate the change that would make other images look like a class's. It runs no model."""

import itertools
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks.change import Change, Retoucher
from weaklink.audit.shortcuts.looks.standouts import Family
from weaklink.audit.shortcuts.looks.tones import tone_changes
from weaklink.conditions import pixels
from weaklink.conditions.changed import levels_of
from weaklink.conditions.condition import Condition
from weaklink.conditions.looks import JPEG_BLOCK, MEASURES, Pictures

# A tone is estimated from this many images on each side, and any other look from fewer.
TONE_IMAGES = 48
MATCHED_IMAGES = 12
# A blur's deviation in pixels, and a noise's in levels, are sought between these, in so many halvings.
BLURS = (0.3, 16.0)
NOISES = (2.0, 128.0)
HALVINGS = 6
# Classes differ in their own detail, so a strength is also tried at this multiple of its estimate.
STRONGER = 1.3
# Sharpening stops before the carriers pass this quantile of the other images' sharpness.
SHARPEST = 0.9
# A JPEG's quality is read from a corner of this many pixels on a side, of a few images.
QUALITIES = (*range(2, 31), *range(35, 80, 5))
CORNER = 16 * JPEG_BLOCK
READ_IMAGES = 4
# A quality fits if its dip is at least this share as deep as the deepest.
DEEP_DIP = 0.8


def estimated(family: Family, retoucher: Retoucher, carriers: Array, others: Array) -> list[Change]:
    """List the changes that may give the carriers' look to the other rows, the simplest first."""
    if family == "tone":
        return tone_changes(_pixels(retoucher, carriers), _pixels(retoucher, others))
    if family == "grey":
        return [Change("grey", Condition("grey"))]
    if family == "jpeg":
        return [Change("jpeg", Condition("jpeg", _quality(retoucher, carriers)))]
    name, limits = ("sharpness", BLURS) if family == "blur" else ("noise", NOISES)
    wanted = float(np.median(retoucher.looks.of(carriers, [name])[name]))
    rows = others[:MATCHED_IMAGES]
    low, high = limits
    for _ in range(HALVINGS):
        strength = float(np.sqrt(low * high))
        levels = retoucher.levels(rows, Change(family, Condition(family, strength)), gives=True)
        value = _median(name, retoucher, rows, levels)
        is_too_mild = value > wanted if family == "blur" else value < wanted
        low, high = (strength, high) if is_too_mild else (low, strength)
    strengths = np.sqrt(low * high) * np.array([1, STRONGER])
    return [Change(family, Condition(family, float(f"{x:.2g}"))) for x in strengths]


def safe_amounts(
    change: Change, retoucher: Retoucher, carriers: Array, others: Array
) -> Sequence[float]:
    """List the amounts of a treatment that do not take the carriers beyond the other images.

    Sharpening also amplifies whatever came after the blur, such as JPEG's blocks. A class would then
    be lost for a reason that the other images, which are blurred last, cannot show.
    """
    if change.kind != "blur":
        return change.amounts
    usual = np.quantile(retoucher.looks.of(others)["sharpness"], SHARPEST)
    rows = carriers[:MATCHED_IMAGES]

    def is_safe(amount: float) -> bool:
        levels = retoucher.levels(rows, change, gives=False, amount=amount)
        return bool(_median("sharpness", retoucher, rows, levels) <= usual)

    return list(itertools.takewhile(is_safe, change.amounts)) or change.amounts[:1]


def _median(name: str, retoucher: Retoucher, rows: Array, levels: Array) -> float:
    return float(np.median([MEASURES[name].measure(x) for x in _apart(retoucher, rows, levels)]))


def _apart(retoucher: Retoucher, rows: Array, levels: Array) -> list[Pictures]:
    placements = map(retoucher.looks.placement, rows.tolist())
    return [Pictures(image[None], place) for image, place in zip(levels, placements, strict=True)]


def _pixels(retoucher: Retoucher, rows: Array) -> list[Array]:
    """Give a sample of each image's pixels: [pixels, channels]."""
    rows = rows[:TONE_IMAGES]
    return [x.sample[0] for x in _apart(retoucher, rows, levels_of(retoucher.data, rows))]


def _quality(retoucher: Retoucher, carriers: Array) -> float:
    """Find the quality at which the images were once saved as JPEG, whatever they are stored as.

    Saving an image again at that quality hardly changes it, unless it is moved off its blocks first.
    """
    ratios = []
    for row in carriers[:READ_IMAGES].tolist():
        stored = retoucher.data.reader.pixels(row)
        if stored.dtype != np.uint8:
            stored = levels_of(retoucher.data, [row])[0]
        corner = pixels.luminance(stored[:CORNER, :CORNER])[..., None]
        pair = np.stack([corner, np.roll(corner, JPEG_BLOCK // 2, axis=(0, 1))])
        changes = [np.abs(pixels.compressed(pair, quality) - pair) for quality in QUALITIES]
        in_place, moved = np.mean(changes, axis=(2, 3, 4)).T
        ratios.append((in_place + 0.1) / (moved + 0.1))
    # A higher quality whose steps divide the true one's changes it as little, so the lowest dip wins.
    ratio = np.mean(ratios, axis=0)
    is_dip = ratio <= np.append(ratio[1:], np.inf)
    is_deep = 1 - ratio >= DEEP_DIP * (1 - ratio.min())
    return float(QUALITIES[np.argmax(is_dip & is_deep)])
