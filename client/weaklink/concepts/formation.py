"""Form each layer's concepts, by clustering its channels' filters or their activations."""

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.concepts import clustering
from weaklink.concepts.schema import Concept, ConceptSettings, Formation
from weaklink.concepts.study import Study
from weaklink.errors import InputError
from weaklink.statistics import RandomStream

# --distance may split a layer into at most this many concepts. Each costs two passes an image.
MOST_BY_DISTANCE = 64


def form_concepts(
    study: Study, ranges: dict[str, Array], samples: dict[str, Array], settings: ConceptSettings
) -> tuple[list[Formation], list[Concept]]:
    """Cluster each chosen layer's live channels, and say how well each layer's clusters hold.

    By tensor name, `ranges` has each channel's lowest and highest value, [2, channels], and
    `samples` has its values at some points of the images, [points, channels].
    """
    wants_filters = settings.cluster_by == "filters"
    filters_by_tensor = remote.get_filters(study.model) if wants_filters else {}
    formations = []
    concepts = []
    generator = RandomStream.COHERENCE.generator(settings.seed)
    for layer in study.model.layers:
        low, high = ranges[layer.tensor]
        live = np.flatnonzero(high > low)
        filters = filters_by_tensor.get(layer.tensor)
        if not len(live):
            raise InputError(
                f"Every channel of {layer.name} is constant on these images. Use more images, or other layers."
            )
        if wants_filters and filters is None:
            study.reporter.note(
                f"{layer.name} has no single set of filters, so its activations were clustered."
            )
        correlation = clustering.correlations(samples[layer.tensor][:, live])
        similarity = correlation if filters is None else clustering.cosines(filters[live])
        labels, silhouette = clustering.cluster(similarity, settings.distance)
        if (count := labels.max() + 1) > MOST_BY_DISTANCE:
            raise InputError(
                f"--distance {settings.distance:g} splits {layer.name} into {count} concepts. Raise it."
            )
        within, between = clustering.within_and_between(correlation, labels)
        formations.append(
            Formation(
                layer=layer.tensor,
                by="activations" if filters is None else "filters",
                silhouette=silhouette,
                within=within,
                between=between,
                dead=np.flatnonzero(high <= low).tolist(),
            )
        )
        for number in range(count):
            members = labels == number
            coherence, random_coherence, p = clustering.coherence(correlation, members, generator)
            concept = Concept(
                id=f"{layer.name}/{number + 1}",
                layer=layer.tensor,
                channels=live[members].tolist(),
                coherence=coherence,
                random_coherence=random_coherence,
                p=p,
            )
            concepts.append(concept)
    return formations, concepts
