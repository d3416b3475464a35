"""Form each layer's concepts, from the filters in the user's own file or from activations."""

import numpy as np

from weaklink.arrays import Array
from weaklink.concepts import clustering
from weaklink.concepts.schema import Concept, ConceptSettings, Formation
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream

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
    generator = RandomStream.COHERENCE.generator(settings.seed)
    for layer in model.layers:
        low, high = ranges[layer.tensor]
        live = np.flatnonzero(high > low)
        own_filters = filters.get(layer.tensor)
        if not len(live):
            raise InputError(
                f"Every channel of {layer.name} is constant on these images. Use more images, or other layers."
            )
        if filters and own_filters is None:
            reporter.note(
                f"{layer.name} has no single set of filters, so its activations were clustered."
            )
        correlation = clustering.correlations(samples[layer.tensor][:, live])
        clusters = clustering.cluster(
            correlation if own_filters is None else clustering.cosines(own_filters[live]),
            settings.distance,
        )
        if (count := clusters.labels.max() + 1) > MOST_BY_DISTANCE:
            raise InputError(
                f"--distance {settings.distance:g} splits {layer.name} into {count} concepts. Raise it."
            )
        within, between = clustering.within_and_between(correlation, clusters.labels)
        formations.append(
            Formation(
                layer=layer.tensor,
                by="activations" if own_filters is None else "filters",
                silhouette=clusters.silhouette,
                within=within,
                between=between,
                dead=np.flatnonzero(high <= low).tolist(),
            )
        )
        for number in range(count):
            members = clusters.labels == number
            fields = {
                "id": f"{layer.name}/{number + 1}",
                "layer": layer.tensor,
                "channels": live[members].tolist(),
            }
            concepts.append(
                Concept.model_validate(
                    fields | clustering.coherence(correlation, members, generator)
                )
            )
    return formations, concepts
