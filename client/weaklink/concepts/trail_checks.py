"""Two checks of each shown class's best trail: zeroing it, and its concepts' class maps."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from weaklink.arrays import Array
from weaklink.concepts.class_totals import ClassTotals, class_totals
from weaklink.concepts.schema import LEAST_LEAD, ConceptSummary, Trail
from weaklink.errors import InputError
from weaklink.layers import random_like
from weaklink.progress import Reporter
from weaklink.statistics import CONTROL_DRAWS, RandomStream, p_lower
from weaklink.subject.prepared import Prepared

TINY = 1e-30
# A trail is checked on this many of its class's clearest images, and on so many of other classes.
OWN_IMAGES = 8
OTHER_IMAGES = 24


def other_images(examples: Mapping[int, list[int]], index: int) -> list[tuple[int, int]]:
    """Pairs of another class and a row, taking each class in turn."""
    each = ([(other, row) for row in rows] for other, rows in examples.items() if other != index)
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*each))
    return list(filter(None, in_turn))[:OTHER_IMAGES]


def beats_controls(own: tuple[float, int], *controls: tuple[float, int]) -> bool:
    """Each is a share of predictions that is kept, and the number of images."""

    def counts(kept: float, images: int) -> tuple[int, int]:
        return round(kept * images), images

    return all(
        own[0] + LEAST_LEAD <= x[0] and p_lower(counts(*own), counts(*x)) < 0.05 for x in controls
    )


def with_controls(
    data: Prepared, summary: ConceptSummary, examples: dict[int, list[int]]
) -> ConceptSummary:
    """Zero each best trail on its class's images and on others, and random trails of the same sizes.

    `examples` has the clearest images of each class that is to be checked.
    """
    generator = RandomStream.TRAIL_CONTROLS.generator(summary.settings.seed)
    concepts = {concept.id: concept for concept in summary.concepts}
    leading = {index: rows[:OWN_IMAGES] for index, rows in examples.items()}

    def left(totals: ClassTotals) -> Array:
        return totals.dice if summary.segmentation else totals.recall

    def checked(trail: Trail) -> Trail:
        index = trail.class_index
        own = [channel for step in trail.concepts for channel in concepts[step].members]
        controls = [random_like(own, summary.layers, generator) for _ in range(CONTROL_DRAWS)]
        rows = leading[index]
        kept, *random = left(
            class_totals(data.model, data.inputs.subset(rows), [own, *controls])[index]
        ).tolist()
        random_kept = float(np.mean(random))
        trail = trail.model_copy(
            update={"kept": kept, "random_kept": random_kept, "beats_controls": False}
        )
        others = list(dict.fromkeys(row for _, row in other_images(leading, index)))
        if not (trail.beats_random and others):
            return trail
        by_class = class_totals(data.model, data.inputs.subset(others), [own])
        by_class.pop(index, None)
        others_kept = float(
            np.average(
                [left(x)[0] for x in by_class.values()],
                weights=[x.images for x in by_class.values()],
            )
        )
        if summary.segmentation:
            # A Dice is over pixels, of which there are plenty.
            beats = kept + LEAST_LEAD <= others_kept
        else:
            beats = beats_controls(
                (kept, len(rows)), (random_kept, len(rows)), (others_kept, len(others))
            )
        return trail.model_copy(update={"others_kept": others_kept, "beats_controls": beats})

    best = {
        trail.class_index: trail
        for trail in reversed(summary.trails)
        if trail.class_index in leading
    }
    trails = [checked(x) if best.get(x.class_index) is x else x for x in summary.trails]
    return summary.model_copy(update={"trails": trails})


def with_support(
    data: Prepared, summary: ConceptSummary, examples: dict[int, int], reporter: Reporter
) -> tuple[ConceptSummary, dict[int, list[Array]]]:
    """Also gives the maps, by class, each over the largest value of any concept of its layer."""
    groups = [concept.members for concept in summary.concepts]
    places = {concept.id: place for place, concept in enumerate(summary.concepts)}
    layers = np.array([concept.layer for concept in summary.concepts])
    trails = []
    scaled_maps: dict[int, list[Array]] = defaultdict(list)
    for trail in summary.trails:
        if trail.kept is None:
            trails.append(trail)
            continue
        index = trail.class_index
        try:
            maps = data.model.class_maps(data.inputs.subset([examples[index]]), index, groups)
        except InputError as error:
            reporter.note(f"There are no class maps. {error}")
            return summary.model_copy(update={"notes": reporter.notes}), {}
        means = np.array([values.mean() for values in maps])
        peaks = np.array([np.abs(values).max() for values in maps])
        support = []
        for place in (places[step] for step in trail.concepts):
            same_layer = layers == layers[place]
            scaled_maps[index].append(maps[place][0] / max(peaks[same_layer].max(), TINY))
            support.append(float(means[place] / max(np.abs(means[same_layer]).sum(), TINY)))
        trails.append(trail.model_copy(update={"support": support}))
    return summary.model_copy(update={"trails": trails}), dict(scaled_maps)
