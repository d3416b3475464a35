"""Measure how the concepts of each layer depend on those of the layers before it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.concepts import dependence
from weaklink.concepts.sampling import SampledPoints
from weaklink.concepts.schema import Concept, Link
from weaklink.concepts.study import Study
from weaklink.layers import Channel, Layer
from weaklink.model import Model


def reached(model: Model, source: Layer) -> list[str]:
    """List the chosen layers that a path from the source reaches without crossing another of them."""
    seen: set[str] = set()
    pending = list(model.info.feeds[source.tensor])
    while pending:
        tensor = pending.pop()
        if tensor not in seen and tensor not in model.chosen:
            pending += model.info.feeds[tensor]
        seen.add(tensor)
    return [tensor for tensor in model.chosen if tensor in seen]


def measure_links(
    study: Study, sampled: SampledPoints, concepts: Sequence[Concept]
) -> Iterator[Link]:
    """Yield the scores between the concepts of each layer and those of each layer that it reaches."""
    model = study.model
    by_layer = defaultdict(list)
    for concept in concepts:
        by_layer[concept.layer].append(concept)
    with study.reporter.task("Linking concepts", len(model.chosen) - 1) as advance:
        for layer in model.layers:
            sources = by_layer[layer.tensor]
            watched = [tensor for tensor in reached(model, layer) if by_layer[tensor]]
            if not (sources and watched):
                continue
            counts = remote.intervene(
                model,
                sampled.inputs,
                _interventions(layer, sources),
                points={tensor: sampled.positions[tensor] for tensor in watched},
                edges={tensor: dependence.bin_edges(sampled.values[tensor]) for tensor in watched},
            )
            for tensor in watched:
                yield _link(sources, by_layer[tensor], counts[tensor])
            advance(1)


def _interventions(layer: Layer, concepts: Sequence[Concept]) -> list[list[Channel]]:
    """List the sets to zero: the whole layer, then all but each concept, then each concept."""
    whole = [(layer.tensor, index) for index in range(layer.channels)]
    all_but_one = [sorted(set(whole) - set(concept.members)) for concept in concepts]
    return [whole, *all_but_one, *(concept.members for concept in concepts)]


def _link(sources: Sequence[Concept], targets: Sequence[Concept], counts: Array) -> Link:
    sufficiency, necessity = zip(
        *(dependence.scores(counts[:, target.channels]) for target in targets), strict=True
    )
    return Link(
        sources=[concept.id for concept in sources],
        targets=[concept.id for concept in targets],
        sufficiency=np.transpose(sufficiency).tolist(),
        necessity=np.transpose(necessity).tolist(),
    )
