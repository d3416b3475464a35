"""Find the largest cells of a neighbour matrix, as blocks.

Channels that cause the same confusions equally often have the same row, and thousands can. Their
edges would grow with the square of the channels, so equal rows are multiplied and kept as one.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from weaklink.arrays import Array

if TYPE_CHECKING:
    from scipy import sparse

Matrix: TypeAlias = "Array | sparse.csr_array"

# Fewer rows than this are multiplied sooner than they are compared.
FEWEST_TO_GROUP = 100


@dataclass(frozen=True)
class Tie:
    """Each of these channels of one layer has an edge to each of these of the next."""

    sources: tuple[int, ...]
    targets: tuple[int, ...]
    weight: int


def summed(
    counts: Array, cells: tuple[Array, Array], shape: tuple[int, int], is_dense: bool
) -> Matrix:
    """Add up counts into the matrix's cells, which are given as rows and columns."""
    if is_dense:
        matrix = np.zeros(shape, np.int64)
        np.add.at(matrix, cells, counts)
        return matrix
    # It takes long to load, and small audits do not need it.
    from scipy import sparse

    return sparse.csr_array((counts, cells), shape)


def largest_cells(upper: Matrix, lower: Matrix) -> list[Tie]:
    """Find the largest cells of `upper @ lower.T`. Both are [channels, pairs]. No source is in two ties."""
    upper, upper_groups = _distinct_rows(upper)
    lower, lower_groups = _distinct_rows(lower)
    neighbours = upper @ lower.T
    weight = int(neighbours.max())
    targets_of = defaultdict(list)
    for source, target in np.column_stack((neighbours == weight).nonzero()).tolist():
        targets_of[source].append(target)
    sources_of = defaultdict(list)
    for source, targets in targets_of.items():
        sources_of[frozenset(targets)].append(source)
    ties = [
        Tie(_members(upper_groups, sources), _members(lower_groups, list(targets)), weight)
        for targets, sources in sources_of.items()
    ]
    return sorted(ties, key=lambda tie: tie.sources)


def _distinct_rows(matrix: Matrix) -> tuple[Matrix, Array]:
    """Group equal rows by a 64-bit hash. Returns one row of each group, and each row's group."""
    if matrix.shape[0] < FEWEST_TO_GROUP:
        return matrix, np.arange(matrix.shape[0])
    factors = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    hashes = matrix.astype(np.uint64) @ factors
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return matrix[firsts], groups


def _members(groups: Array, wanted: list[int]) -> tuple[int, ...]:
    """List the rows that belong to the wanted groups."""
    is_wanted = np.zeros(len(groups), bool)
    is_wanted[wanted] = True
    return tuple(np.flatnonzero(is_wanted[groups]).tolist())


def added(first: Sequence[Tie], second: Sequence[Tie]) -> list[Tie]:
    """Join two graphs' ties between the same layers, and sum the weights of the edges that they share."""
    both = [*first, *second]
    places_of = defaultdict(list)
    for place, tie in enumerate(both):
        for source in tie.sources:
            places_of[source].append(place)
    sources_of = defaultdict(list)
    for source, places in sorted(places_of.items()):
        sources_of[tuple(places)].append(source)

    ties = []
    for shared, sources in sources_of.items():
        weights = defaultdict[int, int](int)
        for place in shared:
            for target in both[place].targets:
                weights[target] += both[place].weight
        for weight in sorted(set(weights.values())):
            targets = sorted(target for target in weights if weights[target] == weight)
            ties.append(Tie(tuple(sources), tuple(targets), weight))
    return ties
