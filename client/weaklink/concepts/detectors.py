"""Find the channels that detect the labels of the user's masks."""

import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.concepts import dissection
from weaklink.concepts.schema import Concept, Detector
from weaklink.concepts.study import Study
from weaklink.data.masks.labels import LabelMasks

# Channels and masks are compared on a grid of at most this many points a side.
GRID = 256


def find_detectors(study: Study, masks: LabelMasks, ranges: dict[str, Array]) -> list[Detector]:
    """List the detectors, the best first.

    One pass sets each channel's thresholds within its range, and a second counts its overlaps.
    """
    data = study.data
    layers = [layer for layer in study.model.layers if len(layer.size) == 2 and layer.has_positions]
    ranges = {layer.tensor: ranges[layer.tensor] for layer in layers}
    longest = max(data.input_format.size)
    grid = [max(side * min(GRID, longest) // longest, 1) for side in data.input_format.size]

    def read_masks(places: Sequence[int]) -> Array:
        rows = [study.rows[place] for place in places]
        return masks.read(rows, data.input_format, data.preprocessing, grid)

    counts = np.zeros(len(masks.labels) + 1, int)
    for place in range(len(study.rows)):
        counts += np.bincount(read_masks([place]).reshape(-1), minlength=len(counts))
    # A label that the crop removes from every image has no detector.
    areas = np.maximum(counts[1:], 1)

    dissect = functools.partial(remote.dissect, study.model, study.inputs, read_masks, ranges)
    with study.reporter.task("Dissecting (1 of 2)", None):
        histograms = dissect(dissection.BINS)
    lowest_bins = {}
    pixels_on = {}
    for tensor, histogram in histograms.items():
        lowest_bins[tensor], pixels_on[tensor] = dissection.thresholds(histogram, areas)
    with study.reporter.task("Dissecting (2 of 2)", None):
        overlaps = dissect(dissection.BINS, lowest_bins)

    numbers = list(masks.labels)
    detectors = []
    for tensor, on in pixels_on.items():
        iou, iou_at_99 = dissection.iou(overlaps[tensor], on, areas)
        chance = dissection.chance(on, areas, len(study.rows) * math.prod(grid))[0]
        for label, channel in np.argwhere(dissection.is_detector(iou, chance)).tolist():
            detectors.append(
                Detector(
                    layer=tensor,
                    channel=channel,
                    label=numbers[label],
                    iou=iou[label, channel],
                    iou_at_99=iou_at_99[label, channel],
                    chance=chance[label, channel],
                )
            )
    return sorted(detectors, key=lambda detector: -detector.iou)


def detected_label(concept: Concept, detectors: Sequence[Detector]) -> int | None:
    """Name the label that most of a concept's channels detect, if at least a third of them do."""
    members = set(concept.members)
    labels = Counter(x.label for x in detectors if (x.layer, x.channel) in members)
    for label, count in labels.most_common(1):
        if 3 * count >= len(members):
            return label
    return None
