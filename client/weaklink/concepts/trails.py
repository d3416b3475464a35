"""The best paths from the first layer to each class, without listing all paths."""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from weaklink.concepts.dependence import NECESSARY
from weaklink.concepts.schema import ClassEdge, Concept, ConceptEdge, Link, Trail

PER_CLASS = 5
# A path holds the sum of its weights' logarithms, its total necessity for ties, and its concepts.
PartialTrail = tuple[float, float, tuple[str, ...]]


def best_trails(
    concepts: Sequence[Concept],
    edges: Sequence[ConceptEdge],
    class_edges: Sequence[ClassEdge],
    threshold: float,
) -> list[Trail]:
    """Find each class's best trails by the geometric mean of their weights. `concepts` are in order.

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
                scores = total + math.log(edge.weight), needed + edge.necessity
                by_length[len(steps)].append((*scores, (*steps, concept.id)))
        paths[concept.id] = [
            path for alike in by_length.values() for path in heapq.nlargest(PER_CLASS, alike)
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
    """Find the threshold below which each class has a trail: the weakest edge of its widest path."""
    widest = {x.id: math.inf if x.layer == concepts[0].layer else 0.0 for x in concepts}
    # The links come in the order of their sources, so each source's width is final when it is read.
    for link in links:
        for source, target, sufficiency, necessity in link.cells():
            width = math.inf if necessity > NECESSARY else sufficiency
            widest[target] = max(widest[target], min(widest[source], width))
    by_class: dict[int, float] = defaultdict(float)
    for edge in class_edges:
        width = min(widest[edge.source], edge.weight)
        by_class[edge.class_index] = max(by_class[edge.class_index], width)
    return {index: width for index, width in by_class.items() if width > 0}
