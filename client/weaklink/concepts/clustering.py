"""Group a layer's channels into concepts, by Ward linkage on their filters or their activations."""

from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array

MOST_CONCEPTS = 8
RANDOM_GROUPS = 200


@dataclass(frozen=True)
class Clusters:
    # Per row, numbered in order of first appearance.
    labels: Array
    silhouette: float | None


def cosines(rows: Array) -> Array:
    """Between the rows, as if each had unit length."""
    products = (rows @ rows.T).astype(np.float64)
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-60))
    return np.asarray(products / lengths / lengths[:, None])


def correlations(samples: Array) -> Array:
    """Between the columns of [points, channels]."""
    return cosines((samples - samples.mean(axis=0)).T)


def cluster(similarity: Array, distance: float | None = None) -> Clusters:
    """From cosines. The number of clusters has the best silhouette, unless `distance` cuts the tree."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    count = len(similarity)
    if count < 2 or (count == 2 and distance is None):
        return Clusters(np.arange(count), None)
    distances = np.sqrt(np.maximum(2 - (similarity + similarity.T), 0))
    np.fill_diagonal(distances, 0)
    tree = hierarchy.linkage(squareform(distances), "ward")

    def scored(labels: Array) -> Clusters:
        _, first, which = np.unique(labels, return_index=True, return_inverse=True)
        score = silhouette(distances, which) if 1 < len(first) < count else None
        return Clusters(np.argsort(np.argsort(first))[which], score)

    if distance is not None:
        return scored(hierarchy.fcluster(tree, distance, "distance"))
    options = [
        scored(hierarchy.fcluster(tree, k, "maxclust"))
        for k in range(2, min(MOST_CONCEPTS, count - 1) + 1)
    ]
    return max(options, key=lambda x: -1 if x.silhouette is None else x.silhouette)


def silhouette(distances: Array, labels: Array) -> float:
    """How much nearer rows lie to their own cluster than to the next, from -1 to 1.

    `labels` run from 0. A row that is alone in its cluster counts as 0.
    """
    rows = np.arange(len(labels))
    sizes = np.bincount(labels)
    totals = distances @ np.eye(len(sizes))[labels]
    within = totals[rows, labels] / np.maximum(sizes[labels] - 1, 1)
    to_others = totals / sizes
    to_others[rows, labels] = np.inf
    nearest = to_others.min(axis=1)
    widths = (nearest - within) / np.maximum(np.maximum(nearest, within), np.finfo(float).tiny)
    return float(np.where(sizes[labels] > 1, widths, 0).mean())


def within_and_between(correlation: Array, labels: Array) -> tuple[float | None, float | None]:
    same = labels[:, None] == labels
    within, between = (
        correlation[mask] for mask in (same & ~np.eye(len(labels), dtype=bool), ~same)
    )
    return (
        float(within.mean()) if within.size else None,
        float(between.mean()) if between.size else None,
    )


def coherence(
    correlation: Array, members: Array, generator: np.random.Generator
) -> dict[str, float]:
    """A concept's mean correlation, against random groups of its size. Empty if that means nothing."""
    if not 1 < (size := int(members.sum())) < len(members):
        return {}
    groups = np.array(
        [members, *(generator.permutation(members) for _ in range(RANDOM_GROUPS))], float
    )
    # Over the pairs of two different members.
    sums = ((groups @ correlation) * groups).sum(axis=1) - groups @ correlation.diagonal()
    means = sums / (size * (size - 1))
    return {
        "coherence": float(means[0]),
        "random_coherence": float(means[1:].mean()),
        "p": float(np.mean(means >= means[0] - 1e-12)),
    }
