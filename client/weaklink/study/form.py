"""Form each layer's concepts, from the filters in the user's own file or from activations."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from weaklink.concepts import formation
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.concepts import Concept, ConceptSettings, Detector, Formation
from weaklink_proto.tensors import Array

# Each concept costs two passes an image.
MOST_BY_DISTANCE = 64


def read_filters(model: Model) -> dict[str, Array | None]:
    """No call returns weights, so they are read here. The service has already accepted the file."""
    from weaklink_service.graph.filters import filters
    from weaklink_service.graph.load import load
    from weaklink_service.limits import UNLIMITED

    graph = load(model.files.paths, UNLIMITED).graph
    return {layer.tensor: filters(graph, layer.tensor, layer.channels) for layer in model.layers}


def form_concepts(
    model: Model,
    ranges: dict[str, Array],
    samples: dict[str, Array],
    settings: ConceptSettings,
    reporter: Reporter,
) -> tuple[list[Formation], list[Concept]]:
    filters = read_filters(model) if settings.cluster_by == "filters" else {}
    formations = []
    concepts = []
    generator = np.random.default_rng([settings.seed, 6])
    for layer in model.layers:
        low, high = ranges[layer.tensor]
        live = np.flatnonzero(high > low)
        own = filters.get(layer.tensor)
        if not len(live):
            raise InputError(
                f"Every channel of {layer.name} is constant on these images. Use more images, or other layers."
            )
        if filters and own is None:
            reporter.note(
                f"{layer.name} has no single set of filters, so its activations were clustered."
            )
        correlation = formation.correlations(samples[layer.tensor][:, live])
        found = formation.cluster(
            correlation if own is None else formation.cosines(own[live]), settings.distance
        )
        if (count := found.labels.max() + 1) > MOST_BY_DISTANCE:
            raise InputError(
                f"--distance {settings.distance:g} splits {layer.name} into {count} concepts. Raise it."
            )
        within, between = formation.within_and_between(correlation, found.labels)
        formations.append(
            Formation(
                layer=layer.tensor, by="activations" if own is None else "filters", silhouette=found.silhouette,
                within=within, between=between, dead=np.flatnonzero(high <= low).tolist(),
            )
        )  # fmt: skip
        for number in range(count):
            members = found.labels == number
            fields = {
                "id": f"{layer.name}/{number + 1}",
                "layer": layer.tensor,
                "channels": live[members].tolist(),
            }
            concepts.append(
                Concept.model_validate(
                    fields | formation.coherence(correlation, members, generator)
                )
            )
    return formations, concepts


def detected(concept: Concept, detectors: Sequence[Detector]) -> int | None:
    """The label that most of its channels detect, if at least a third of them do."""
    labels = Counter(
        x.label for x in detectors if x.layer == concept.layer and x.channel in concept.channels
    )
    return next(
        (label for label, count in labels.most_common(1) if 3 * count >= len(concept.channels)),
        None,
    )
