"""From flips to graphs: common pairs, neighbour matrices, and their largest cells."""

import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import Flips, Kind
from weaklink.audit.schema import Edge, EdgeWeight, Graph, Graphs
from weaklink.layers import Channel, Layer


class Causes:
    """Flips of one kind, indexed so that a graph can be built under any weighting of the images."""

    def __init__(self, flips: Flips, layers: Sequence[Layer]) -> None:
        pairs, which = np.unique(flips.pair, return_inverse=True)
        self._layers = layers
        self._pairs = len(pairs)
        masks = (flips.layer == index for index in range(len(layers)))
        self._flips = [(flips.image[m], flips.channel[m], which[m]) for m in masks]

    def matrices(self, weights: Array | None = None) -> list[sparse.csr_array]:
        """Per layer, [channels, pairs]: how many flips. `weights` counts each image."""
        matrices = []
        for layer, (images, channels, pairs) in zip(self._layers, self._flips, strict=True):
            counts = np.ones(len(images), np.int64) if weights is None else weights[images]
            matrix = sparse.csr_array((counts, (channels, pairs)), (layer.channels, self._pairs))
            matrix.eliminate_zeros()
            matrices.append(matrix)
        return matrices

    def strongest(
        self, edge_weight: EdgeWeight, weights: Array | None = None
    ) -> list[tuple[Array, Array, int]]:
        """For each two consecutive layers, the channels and weight of the largest cells."""
        matrices = self.matrices(weights)
        if not (common := np.flatnonzero(_common(matrices)[-1])).size:
            return []
        matrices = [
            x[:, common].sign() if edge_weight == "pairs" else x[:, common] for x in matrices
        ]
        cells = []
        for upper, lower in itertools.pairwise(matrices):
            neighbours = (upper @ lower.T).tocoo()
            top = neighbours.data == neighbours.data.max()
            cells.append((neighbours.row[top], neighbours.col[top], int(neighbours.data.max())))
        return cells

    def why_empty(self, kind: Kind, misclassified: bool) -> str:
        if len(self._layers) < 2:
            return "A graph joins consecutive layers, and only one was swept. Add another with --layer."
        if kind == "correction" and not misclassified:
            return "No swept image was misclassified, so nothing could be corrected. Add harder images."
        matrices = self.matrices()
        broken = next(i for i, common in enumerate(_common(matrices)) if not common.any())
        name = self._layers[broken].name
        cause = (
            f"Layer {name} shares no {kind} class pair with all the layers before it"
            if matrices[broken].nnz
            else f"No channel of layer {name} caused a {kind}"
        )
        return f"{cause}. Sweep more images, or leave that layer out with --layer."


def _common(matrices: Sequence[sparse.csr_array]) -> Array:
    """[layers, pairs]: whether the pair occurs in every layer up to this one."""
    return np.logical_and.accumulate([matrix.sum(axis=0) > 0 for matrix in matrices])


def build_graphs(
    flips: Flips, layers: Sequence[Layer], edge_weight: EdgeWeight, misclassified: bool = True
) -> Graphs:
    place = {layer.tensor: index for index, layer in enumerate(layers)}

    def graph(weights: Counter[tuple[Channel, Channel]], reason: str | None) -> Graph:
        def position(channel: Channel) -> tuple[int, int]:
            return place[channel[0]], channel[1]

        ends = sorted(weights, key=lambda ends: (position(ends[0]), position(ends[1])))
        return Graph(
            channels=sorted({channel for pair in ends for channel in pair}, key=position),
            edges=[Edge(source=a, target=b, weight=weights[a, b]) for a, b in ends],
            reason=None if ends else reason,
        )

    def of_kind(kind: Kind) -> tuple[Counter[tuple[Channel, Channel]], str | None]:
        causes = Causes(flips.of_kind(kind), layers)
        weights = Counter[tuple[Channel, Channel]]()
        for index, (sources, targets, weight) in enumerate(causes.strongest(edge_weight)):
            for a, b in zip(sources.tolist(), targets.tolist(), strict=True):
                weights[(layers[index].tensor, a), (layers[index + 1].tensor, b)] = weight
        return weights, None if weights else causes.why_empty(kind, misclassified)

    violation = of_kind("violation")
    correction = of_kind("correction")
    total = graph(violation[0] + correction[0], "Both of the other graphs are empty.")
    return Graphs(violation=graph(*violation), correction=graph(*correction), total=total)
