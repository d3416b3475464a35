"""Two checks of each shown class's best trail: zeroing it, and its concepts' class maps."""

import numpy as np

from weaklink.confusion.scoring import DRAWS, random_like
from weaklink.data.prepare import Prepared
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.concepts import ConceptSummary, Trail
from weaklink.report.concept_views import shown_classes
from weaklink.study import measure
from weaklink_proto.tensors import Array


def checked(
    model: Model, data: Prepared, summary: ConceptSummary, examples: dict[int, list[int]]
) -> list[Trail]:
    """Zero each shown class's best trail, and random trails of the same sizes, on that class's images."""
    generator = np.random.default_rng([summary.settings.seed, 7])
    concepts = {x.id: x for x in summary.concepts}
    pending = {x.class_index for x in shown_classes(summary)}
    trails = []
    for trail in summary.trails:
        if (index := trail.class_index) in pending:
            pending.remove(index)
            own = [
                channel
                for step in trail.concepts
                for channel in measure.channels_of(concepts[step])
            ]
            sets = [own, *(random_like(own, summary.layers, generator) for _ in range(DRAWS))]
            totals = measure.class_totals(model, data.inputs.subset(examples[index]), sets)[index]
            kept = totals.dice if summary.segmentation else totals.recall
            trail = trail.model_copy(
                update={"kept": float(kept[0]), "random_kept": float(kept[1:].mean())}
            )
        trails.append(trail)
    return trails


def with_support(
    model: Model,
    data: Prepared,
    summary: ConceptSummary,
    examples: dict[int, int],
    reporter: Reporter,
) -> tuple[ConceptSummary, dict[int, list[Array]]]:
    """Also gives the maps, by class, each over the largest value of any concept of its layer."""
    groups = [measure.channels_of(x) for x in summary.concepts]
    trails = []
    drawn = {}
    place = {concept.id: index for index, concept in enumerate(summary.concepts)}
    layers = np.array([concept.layer for concept in summary.concepts])
    for trail in summary.trails:
        if trail.kept is not None:
            try:
                maps = model.class_maps(
                    data.inputs.subset([examples[trail.class_index]]), trail.class_index, groups
                )
            except InputError as error:
                reporter.note(f"There are no class maps. {error}")
                return summary.model_copy(update={"notes": reporter.notes}), {}
            means, peaks = np.array([[x.mean(), np.abs(x).max()] for x in maps]).T
            steps = [(place[step], layers == layers[place[step]]) for step in trail.concepts]
            drawn[trail.class_index] = [
                maps[i][0] / max(peaks[own].max(), 1e-30) for i, own in steps
            ]
            support = [float(means[i] / max(np.abs(means[own]).sum(), 1e-30)) for i, own in steps]
            trail = trail.model_copy(update={"support": support})
        trails.append(trail)
    return summary.model_copy(update={"trails": trails}), drawn
