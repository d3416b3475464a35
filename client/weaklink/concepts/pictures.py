"""The pictures of a concepts report, by the keys that its template looks up."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.concepts.schema import ClassTrail, Concept, ConceptSummary
from weaklink.concepts.trail_checks import TINY
from weaklink.concepts.view import REGIONS, shown_detectors
from weaklink.page.thumbnails import MAP_SIDE, heat, input_pictures, jpeg, patch, picture, region
from weaklink.peaks import Peak, group_maps
from weaklink.subject.prepared import Prepared

# A region is where a concept's map is above this quantile of its values.
QUANTILE = 0.99
# A map from 0 to 1 that varies by less is flat, and is left out.
LEAST_CONTRAST = 0.08

# From a row of the data to the picture that the model sees.
Opener = Callable[[int], Image.Image]


def concept_pictures(
    data: Prepared,
    summary: ConceptSummary,
    peaks: Sequence[list[Peak]],
    samples: dict[str, Array],
    examples: dict[int, int],
    class_maps: dict[int, list[Array]],
) -> dict[str, bytes]:
    """`peaks` has each concept's, and `examples` an image for each class, by row of the data."""
    opened = functools.lru_cache(64)(functools.partial(picture, data))
    pictures: dict[str, bytes] = {}
    for number, (concept, own_peaks) in enumerate(zip(summary.concepts, peaks, strict=True)):
        pictures.update(_of_concept(data, opened, number, concept, own_peaks, samples))
    pictures.update(_of_classes(data, opened, summary, examples, class_maps))
    for trail in (x for x in summary.class_trails if x.beats_controls):
        pictures.update(_of_class_trail(data, opened, trail, examples[trail.class_index]))
    return pictures | input_pictures(data)


def _of_concept(
    data: Prepared,
    opened: Opener,
    number: int,
    concept: Concept,
    peaks: list[Peak],
    samples: dict[str, Array],
) -> Iterator[tuple[str, bytes]]:
    size = data.model.layer(concept.layer).size
    for rank, peak in enumerate(peaks):
        yield f"patch-{number}-{rank}", jpeg(patch(opened(peak.row), size, peak.position))
    rows = [peak.row for peak in peaks[:REGIONS]]
    if not rows or len(size) != 2:
        return
    responses = np.maximum(samples[concept.layer][:, concept.channels], 0).mean(axis=1)
    threshold = float(np.quantile(responses, QUANTILE))
    maps = group_maps(data.model, data.inputs.subset(rows), [concept.members])
    for rank, (row, (values,)) in enumerate(zip(rows, maps, strict=True)):
        yield f"region-{number}-{rank}", jpeg(region(opened(row), values, threshold))


def _of_class_trail(
    data: Prepared, opened: Opener, trail: ClassTrail, row: int
) -> Iterator[tuple[str, bytes]]:
    (maps,) = group_maps(
        data.model, data.inputs.subset([row]), [step.members for step in trail.steps]
    )
    for place, values in enumerate(maps):
        above_usual = (values - np.median(values)) / max(values.max() - np.median(values), TINY)
        if _shows_a_place(above_usual):
            yield (
                f"step-{trail.class_index}-{place}",
                jpeg(heat(opened(row), above_usual), MAP_SIDE),
            )


def _shows_a_place(values: Array) -> bool:
    return bool(np.ptp(np.clip(values, 0, 1)) >= LEAST_CONTRAST)


def _of_classes(
    data: Prepared,
    opened: Opener,
    summary: ConceptSummary,
    examples: dict[int, int],
    class_maps: dict[int, list[Array]],
) -> Iterator[tuple[str, bytes]]:
    classes = [found.class_index for found in summary.leading_classes]
    groups = [concept.members for concept in summary.concepts]
    groups += [[(detector.layer, detector.channel)] for detector in shown_detectors(summary)]
    inputs = data.inputs.subset([examples[index] for index in classes])

    for index, maps in zip(classes, group_maps(data.model, inputs, groups), strict=True):
        image = opened(examples[index])
        yield f"class-{index}", jpeg(image, MAP_SIDE)
        for step, values in enumerate(class_maps.get(index, ())):
            if _shows_a_place(values):
                yield f"support-{index}-{step}", jpeg(heat(image, np.asarray(values)), MAP_SIDE)
        own_trails = [x for x in summary.trails if x.class_index == index and x.is_proven]
        on_a_trail = {step for trail in own_trails for step in trail.concepts}
        for number, concept in enumerate(summary.concepts):
            if concept.id in on_a_trail:
                # By the peak over all images, so that a weak response looks weak.
                values = maps[number] / max(concept.peak, TINY)
                if _shows_a_place(values):
                    yield f"map-{index}-{number}", jpeg(heat(image, values), MAP_SIDE)
        if index == classes[0]:
            for rank, values in enumerate(maps[len(summary.concepts) :]):
                scaled = values / max(values.max(), TINY)
                yield f"detector-{rank}", jpeg(heat(image, scaled), MAP_SIDE)
