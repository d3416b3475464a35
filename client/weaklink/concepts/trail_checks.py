"""Two checks of each shown class's best trail: zeroing it, and its concepts' class maps."""

from collections import defaultdict

import numpy as np

from weaklink.arrays import Array
from weaklink.concepts.class_totals import class_totals
from weaklink.concepts.schema import ConceptSummary
from weaklink.concepts.view import shown_classes
from weaklink.data.prepare import Prepared
from weaklink.errors import InputError
from weaklink.layers import random_like
from weaklink.progress import Reporter
from weaklink.statistics import CONTROL_DRAWS, RandomStream

TINY = 1e-30


def with_controls(
    data: Prepared, summary: ConceptSummary, examples: dict[int, list[int]]
) -> ConceptSummary:
    """Zero each best trail, and random trails of the same sizes, on its class's images."""
    generator = RandomStream.TRAIL_CONTROLS.generator(summary.settings.seed)
    concepts = {concept.id: concept for concept in summary.concepts}
    unchecked = {found.class_index for found in shown_classes(summary)}
    trails = []
    for trail in summary.trails:
        index = trail.class_index
        if index in unchecked:
            unchecked.remove(index)
            own = [channel for step in trail.concepts for channel in concepts[step].members]
            controls = [random_like(own, summary.layers, generator) for _ in range(CONTROL_DRAWS)]
            inputs = data.inputs.subset(examples[index])
            totals = class_totals(data.model, inputs, [own, *controls])[index]
            kept = totals.dice if summary.segmentation else totals.recall
            trail = trail.model_copy(
                update={"kept": float(kept[0]), "random_kept": float(kept[1:].mean())}
            )
        trails.append(trail)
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
