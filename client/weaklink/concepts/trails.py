"""The best paths from the first layer to each class, without listing all paths."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from weaklink.concepts.dependence import NECESSARY
from weaklink.concepts.schema import ClassEdge, Concept, ConceptEdge, Link, Trail

PER_CLASS = 5
# The sum of the logarithms of its weights; its total necessity, which breaks ties; its concepts.
PartialTrail = tuple[float, float, tuple[str, ...]]


def best_trails(
    concepts: Sequence[Concept],
    edges: Sequence[ConceptEdge],
    class_edges: Sequence[ClassEdge],
    threshold: float,
) -> list[Trail]:
    """By the geometric mean of the weights. `concepts` are in graph order.

    Skips make paths differ in length, and a mean cannot be compared across lengths until the
    end, so each concept keeps its best paths of each length.
    """
    incoming = defaultdict(list)
    for edge in edges:
        incoming[edge.target].append(edge)
    paths: dict[str, list[PartialTrail]] = {}
    for concept in concepts:
        by_length: dict[int, list[PartialTrail]] = defaultdict(list)
        if concept.layer == concepts[0].layer:
            by_length[0].append((0, 0, (concept.id,)))
        for edge in incoming[concept.id]:
            for total, needed, steps in paths[edge.source]:
                longer = (
                    total + math.log(edge.weight),
                    needed + edge.necessity,
                    (*steps, concept.id),
                )
                by_length[len(steps)].append(longer)
        paths[concept.id] = [
            x for found in by_length.values() for x in heapq.nlargest(PER_CLASS, found)
        ]
    ends: dict[int, list[PartialTrail]] = defaultdict(list)
    for last in (x for x in class_edges if x.weight > threshold):
        ends[last.class_index] += [
            (math.exp((total + math.log(last.weight)) / len(steps)), needed, steps)
            for total, needed, steps in paths[last.source]
        ]
    return [
        Trail(class_index=index, concepts=list(steps), score=score)
        for index in sorted(ends)
        for score, _, steps in heapq.nlargest(PER_CLASS, ends[index])
    ]


def thresholds(
    concepts: Sequence[Concept], links: Sequence[Link], class_edges: Sequence[ClassEdge]
) -> dict[int, float]:
    """By class: the threshold below which it has a trail. That is its widest path's weakest edge."""
    widest = {x.id: math.inf if x.layer == concepts[0].layer else 0.0 for x in concepts}
    for link in links:  # In order of their sources.
        for source, target, sufficiency, necessity in link.cells():
            width = math.inf if necessity > NECESSARY else sufficiency
            widest[target] = max(widest[target], min(widest[source], width))
    found: dict[int, float] = defaultdict(float)
    for edge in class_edges:
        found[edge.class_index] = max(
            found[edge.class_index], min(widest[edge.source], edge.weight)
        )
    return {index: width for index, width in found.items() if width > 0}
