"""Group segments that the model sees alike. The labels take no part, so they can test the groups."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from weaklink.arrays import Array

GROUPS = 25


def directions(responses: Array, blank: Array) -> Array:
    """Take what each segment adds to a blank input, and scale it to unit length: [segments, channels].

    So a large and a small piece of the same thing come out alike.
    """
    added = (responses - blank).astype(np.float64)
    return np.asarray(added / np.maximum(np.linalg.norm(added, axis=1, keepdims=True), 1e-30))


def groups_of(points: Array, most_members: int) -> list[Array]:
    """Group the points by Ward linkage. Each group lists the rows nearest its centre, in that order."""
    # One product of matrices is much quicker than SciPy's own distances for this many points.
    squares = np.square(points).sum(axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0))
    tree = hierarchy.linkage(squareform(distances, checks=False), "ward")
    labels = hierarchy.fcluster(tree, GROUPS, "maxclust")
    groups = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        from_centre = np.linalg.norm(points[rows] - points[rows].mean(axis=0), axis=1)
        groups.append(rows[np.argsort(from_centre, kind="stable")[:most_members]])
    return groups
