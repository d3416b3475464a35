"""Group a layer's channels into concepts, by Ward linkage on their filters or their activations."""

import numpy as np

from weaklink.arrays import Array

MOST_CONCEPTS = 8
RANDOM_GROUPS = 200

# Each row's cluster, numbered in order of first appearance, and the clusters' silhouette, if any.
Clusters = tuple[Array, float | None]


def cosines(rows: Array) -> Array:
    """Compute the cosine between every two rows: [rows, values] -> [rows, rows]."""
    products = (rows @ rows.T).astype(np.float64)
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-60))
    return np.asarray(products / lengths / lengths[:, None])


def correlations(samples: Array) -> Array:
    """Correlate every two channels: [points, channels] -> [channels, channels]."""
    return cosines((samples - samples.mean(axis=0)).T)


def cluster(similarity: Array, distance: float | None = None) -> Clusters:
    """Cluster rows by their cosines. The tree is cut at `distance`, or else for the best silhouette."""
    # They take long to load, and most commands never get here.
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    count = len(similarity)
    if count < 2 or (count == 2 and distance is None):
        return np.arange(count), None
    distances = np.sqrt(np.maximum(2 - (similarity + similarity.T), 0))
    np.fill_diagonal(distances, 0)
    tree = hierarchy.linkage(squareform(distances), "ward")

    def scored(labels: Array) -> Clusters:
        _, first, which = np.unique(labels, return_index=True, return_inverse=True)
        score = silhouette(distances, which) if 1 < len(first) < count else None
        return np.argsort(np.argsort(first))[which], score

    if distance is not None:
        return scored(hierarchy.fcluster(tree, distance, "distance"))
    sizes = range(2, min(MOST_CONCEPTS, count - 1) + 1)
    cuts = [scored(hierarchy.fcluster(tree, size, "maxclust")) for size in sizes]
    return max(cuts, key=lambda cut: -1 if cut[1] is None else cut[1])


def silhouette(distances: Array, labels: Array) -> float:
    """Measure how much nearer rows lie to their own cluster than to the next, from -1 to 1.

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
    """Average the correlation between channels of one cluster, and between those of different ones."""

    def mean(is_counted: Array) -> float | None:
        return float(correlation[is_counted].mean()) if is_counted.any() else None

    same = labels[:, None] == labels
    return mean(same & ~np.eye(len(labels), dtype=bool)), mean(~same)


def coherence(
    correlation: Array, members: Array, generator: np.random.Generator
) -> tuple[float, float, float] | tuple[None, None, None]:
    """Give a concept's mean correlation, that of random groups of its size, and the p-value.

    They mean nothing for a concept of one channel, or of all the channels.
    """
    if not 1 < (size := int(members.sum())) < len(members):
        return None, None, None
    random_groups = [generator.permutation(members) for _ in range(RANDOM_GROUPS)]
    groups = np.array([members, *random_groups], float)
    # These sums are over the pairs of two different members.
    sums = ((groups @ correlation) * groups).sum(axis=1) - groups @ correlation.diagonal()
    means = sums / (size * (size - 1))
    return float(means[0]), float(means[1:].mean()), float(np.mean(means >= means[0] - 1e-12))
