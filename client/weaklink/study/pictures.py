"""The pictures of a concepts report."""

import functools
from collections.abc import Sequence

import numpy as np

from weaklink.data.prepare import Prepared
from weaklink.data.thumbnails import MAP_SIDE, heat, input_pictures, jpeg, patch, picture, region
from weaklink.model import Model
from weaklink.peaks import Peak, maps
from weaklink.record.concepts import ConceptSummary
from weaklink.report.concept_views import REGIONS, shown_classes, shown_detectors
from weaklink.study.measure import channels_of
from weaklink_proto.tensors import Array

QUANTILE = 0.99


def take_pictures(
    model: Model,
    data: Prepared,
    summary: ConceptSummary,
    peaks: Sequence[list[Peak]],
    samples: dict[str, Array],
    examples: dict[int, int],
    class_maps: dict[int, list[Array]],
) -> dict[str, bytes]:
    """`peaks` has each concept's, and `examples` an image for each class, by row of the data."""
    opened = functools.lru_cache(64)(functools.partial(picture, data))
    pictures = {}
    sizes = {layer.tensor: layer.size for layer in summary.layers}
    for index, (concept, found) in enumerate(zip(summary.concepts, peaks, strict=True)):
        for rank, peak in enumerate(found):
            pictures[f"patch-{index}-{rank}"] = jpeg(
                patch(opened(peak.row), sizes[concept.layer], peak.position)
            )
        if (rows := [peak.row for peak in found[:REGIONS]]) and len(sizes[concept.layer]) == 2:
            level = float(
                np.quantile(
                    np.maximum(samples[concept.layer][:, concept.channels], 0).mean(axis=1),
                    QUANTILE,
                )
            )
            for rank, (values,) in enumerate(
                maps(model, data.inputs.subset(rows), [channels_of(concept)])
            ):
                pictures[f"region-{index}-{rank}"] = jpeg(region(opened(rows[rank]), values, level))

    classes = [x.class_index for x in shown_classes(summary)]
    detectors = shown_detectors(summary)
    groups = [*map(channels_of, summary.concepts), *([(x.layer, x.channel)] for x in detectors)]
    rows = [examples[index] for index in classes]
    for index, row, drawn in zip(
        classes, rows, maps(model, data.inputs.subset(rows), groups), strict=True
    ):
        pictures[f"class-{index}"] = jpeg(opened(row), MAP_SIDE)
        for step, values in enumerate(class_maps.get(index, ())):
            pictures[f"support-{index}-{step}"] = jpeg(
                heat(opened(row), np.asarray(values)), MAP_SIDE
            )
        steps = {
            step
            for trail in summary.trails
            if trail.class_index == index
            for step in trail.concepts
        }
        for number, concept in enumerate(summary.concepts):
            if concept.id in steps:
                # By the peak over all images, so that a weak response looks weak.
                pictures[f"map-{index}-{number}"] = jpeg(
                    heat(opened(row), drawn[number] / max(concept.peak, 1e-30)), MAP_SIDE
                )
        for rank, values in enumerate(
            drawn[len(summary.concepts) :] if index == classes[0] else ()
        ):
            pictures[f"detector-{rank}"] = jpeg(
                heat(opened(row), values / max(values.max(), 1e-30)), MAP_SIDE
            )
    return pictures | input_pictures(data)
