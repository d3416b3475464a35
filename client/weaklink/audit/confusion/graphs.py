"""From flips to graphs: common pairs, neighbour matrices, and their largest cells."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import KINDS, Flips, Kind
from weaklink.audit.confusion.graph_schema import EdgeBlock, EdgeWeight, Graph, Graphs
from weaklink.audit.confusion.ties import Tie, added, largest_cells
from weaklink.layers import Channel, Layer

# A tie of more edges than this is kept as a block.
MOST_LISTED_EDGES = 1024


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

    def strongest(self, edge_weight: EdgeWeight, weights: Array | None = None) -> list[list[Tie]]:
        """For each two consecutive layers, the largest cells."""
        matrices = self.matrices(weights)
        if not (common := np.flatnonzero(_common(matrices)[-1])).size:
            return []
        matrices = [
            x[:, common].sign() if edge_weight == "pairs" else x[:, common] for x in matrices
        ]
        return [largest_cells(upper, lower) for upper, lower in itertools.pairwise(matrices)]

    def why_empty(self, kind: Kind, misclassified: bool, is_labelled: bool) -> str:
        if len(self._layers) < 2:
            return "A graph joins consecutive layers, and only one was swept. Add another with --layer."
        if kind == "correction" and not is_labelled:
            return "With no labels, nothing can be corrected."
        if kind == "correction" and not misclassified:
            return "The model made no error on the swept images, so nothing could be corrected. Add harder images."
        matrices = self.matrices()
        broken = next(i for i, common in enumerate(_common(matrices)) if not common.any())
        name = self._layers[broken].name
        cause = (
            f"Layer {name} shares no {kind} class pair with all the layers before it"
            if matrices[broken].nnz
            else f"No channel of layer {name} caused a {kind}"
        )
        # A graph needs two layers, so only one of three or more can be left out.
        can_leave_out = len(self._layers) > 2
        other = "leave that layer out" if can_leave_out else "choose other layers"
        return f"{cause}. Sweep more images, or {other} with --layer."


def _common(matrices: Sequence[sparse.csr_array]) -> Array:
    """[layers, pairs]: whether the pair occurs in every layer up to this one."""
    return np.logical_and.accumulate([matrix.sum(axis=0) > 0 for matrix in matrices])


def build_graphs(
    flips: Flips,
    layers: Sequence[Layer],
    edge_weight: EdgeWeight,
    misclassified: bool = True,
    is_labelled: bool = True,
) -> Graphs:
    causes = {kind: Causes(flips.of_kind(kind), layers) for kind in KINDS[:2]}
    ties = {kind: own.strongest(edge_weight) for kind, own in causes.items()}

    def of_kind(kind: Kind) -> Graph:
        reason = None if ties[kind] else causes[kind].why_empty(kind, misclassified, is_labelled)
        return _graph(ties[kind], layers, reason)

    both = itertools.zip_longest(*ties.values(), fillvalue=list[Tie]())
    total = [added(violations, corrections) for violations, corrections in both]
    return Graphs(
        violation=of_kind("violation"),
        correction=of_kind("correction"),
        total=_graph(total, layers, None if total else "Both of the other graphs are empty."),
    )


def tied_channels(ties: list[list[Tie]], layers: Sequence[Layer]) -> list[Channel]:
    """In graph order. `ties` has a list for each two consecutive layers."""
    found = set[tuple[int, int]]()
    for upper, own in enumerate(ties):
        for tie in own:
            found.update((upper, index) for index in tie.sources)
            found.update((upper + 1, index) for index in tie.targets)
    return [(layers[layer].tensor, index) for layer, index in sorted(found)]


def _graph(ties: list[list[Tie]], layers: Sequence[Layer], reason: str | None) -> Graph:
    edges = []
    blocks = []
    for own, (upper, lower) in zip(ties, itertools.pairwise(layers), strict=False):
        small = []
        for tie in own:
            block = EdgeBlock(
                sources=[(upper.tensor, index) for index in tie.sources],
                targets=[(lower.tensor, index) for index in tie.targets],
                weight=tie.weight,
            )
            if len(tie.sources) * len(tie.targets) > MOST_LISTED_EDGES:
                blocks.append(block)
            else:
                small += block.edges
        edges += sorted(small, key=lambda edge: (edge.source, edge.target))
    channels = tied_channels(ties, layers)
    return Graph(channels=channels, single_edges=edges, blocks=blocks, reason=reason)
