"""A segmenter's margins. `weaklink_proto.regions` says how many pixels must move for a region to flip.

The margin of one region against another class is that of the last pixel which would have to move.
"""

import math

import numpy as np

from weaklink_proto.regions import MOVED_SHARE, counted_areas
from weaklink_proto.tensors import Array
from weaklink_service.tasks.margins import Margin, at_most

MOST_MARGINS = 6
# Each region is set against this many classes: those to which it is nearest to flipping.
RIVALS = 2


def region_margins(logits: Array) -> list[Margin]:
    """Give the nearest margins of one image, with their gradients at its logits: [classes, pixels]."""
    winners = logits.argmax(axis=0)
    areas = np.bincount(winners, minlength=len(logits))
    sizes = counted_areas(areas, len(winners))
    regions = np.flatnonzero(areas)
    margins = []
    for own in regions:
        pixels = np.flatnonzero(winners == own)
        leads = logits[own, pixels] - logits[:, pixels]
        needed = np.ceil(MOVED_SHARE * np.minimum(sizes[own], sizes)).astype(int)
        values = np.full(len(logits), math.inf)
        for rival in np.flatnonzero((needed <= len(pixels)) & (np.arange(len(logits)) != own)):
            values[rival] = np.partition(leads[rival], needed[rival] - 1)[needed[rival] - 1]
        for rival in np.argsort(values, kind="stable")[:RIVALS]:
            if math.isinf(value := float(values[rival])):
                break
            moving = pixels[leads[rival] <= value]
            # If this margin were used up, the region would have lost these pixels.
            weight = len(moving) / sizes[own] / len(regions) / max(value, 1e-3)
            places = np.concatenate([own * len(winners) + moving, rival * len(winners) + moving])
            slopes = np.repeat([1, -1], len(moving)) / len(moving)
            margins.append(Margin(value, weight, places, slopes))
    return at_most(sorted(margins, key=lambda margin: margin.value), MOST_MARGINS)
