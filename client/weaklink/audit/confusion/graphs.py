"""Build the graphs from the flips.

A class pair is *common* if channels of every layer cause it. The *neighbour matrix* of two
consecutive layers counts the common pairs that each two channels share. Its largest cells are the
graph's edges.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import KINDS, Flips, Kind
from weaklink.audit.confusion.graph_schema import EdgeBlock, EdgeWeight, Graph, Graphs
from weaklink.audit.confusion.ties import Tie, added, largest_cells, summed
from weaklink.layers import Channel, Layer

# A tie of more edges than this is kept as a block.
MOST_LISTED_EDGES = 1024
# Matrices of up to this size are multiplied sooner than sparse ones are set up.
MOST_DENSE_CELLS = 8192


class Causes:
    """Flips of one kind, indexed so that a graph can be built under any weighting of the images."""

    def __init__(self, flips: Flips, layers: Sequence[Layer]) -> None:
        pairs, which = np.unique(flips.pair, return_inverse=True)
        self._layers = layers
        self._pairs = len(pairs)
        masks = (flips.layer == index for index in range(len(layers)))
        self._flips = [(flips.image[mask], flips.channel[mask], which[mask]) for mask in masks]

    def strongest(self, edge_weight: EdgeWeight, weights: Array | None = None) -> list[list[Tie]]:
        """Find the largest cells of the neighbour matrix of each two consecutive layers.

        If there are `weights`, each image counts as often as its weight.
        """
        is_common = np.asarray(self.is_caused(weights).all(axis=0))
        if not is_common.any():
            return []
        columns = np.cumsum(is_common) - 1
        is_dense = max(x.channels for x in self._layers) * is_common.sum() <= MOST_DENSE_CELLS
        # Each layer's matrix counts its flips, as [channels, common pairs].
        matrices = []
        for layer, (images, channels, pairs) in zip(self._layers, self._flips, strict=True):
            counts = np.ones(len(images), np.int64) if weights is None else weights[images]
            kept = is_common[pairs] & (counts > 0)
            cells = channels[kept], columns[pairs[kept]]
            matrix = summed(counts[kept], cells, (layer.channels, columns[-1] + 1), is_dense)
            matrices.append((matrix > 0).astype(np.int64) if edge_weight == "pairs" else matrix)
        return [largest_cells(upper, lower) for upper, lower in itertools.pairwise(matrices)]

    def is_caused(self, weights: Array | None = None) -> Array:
        """Say whether each layer causes each pair in an image that counts: [layers, pairs]."""
        is_caused = np.zeros((len(self._layers), self._pairs), bool)
        for layer, (images, _, pairs) in enumerate(self._flips):
            is_caused[layer, pairs if weights is None else pairs[weights[images] > 0]] = True
        return is_caused

    def why_empty(self, kind: Kind, misclassified: bool, is_labelled: bool) -> str:
        if len(self._layers) < 2:
            return "A graph joins consecutive layers, and only one was swept. Add another with --layer."
        if kind == "correction" and not is_labelled:
            return "With no labels, nothing can be corrected."
        if kind == "correction" and not misclassified:
            return "The model made no error on the swept images, so nothing could be corrected. Add harder images."
        is_caused = self.is_caused()
        # This is the first layer at which no pair is common to all the layers so far.
        broken = int(np.logical_and.accumulate(is_caused).any(axis=1).argmin())
        name = self._layers[broken].name
        cause = (
            f"Layer {name} shares no {kind} class pair with all the layers before it"
            if is_caused[broken].any()
            else f"No channel of layer {name} caused a {kind}"
        )
        # A graph needs two layers, so only one of three or more can be left out.
        can_leave_out = len(self._layers) > 2
        other = "leave that layer out" if can_leave_out else "choose other layers"
        return f"{cause}. Sweep more images, or {other} with --layer."


def build_graphs(
    flips: Flips,
    layers: Sequence[Layer],
    edge_weight: EdgeWeight,
    misclassified: bool = True,
    is_labelled: bool = True,
) -> Graphs:
    causes = {kind: Causes(flips.of_kind(kind), layers) for kind in KINDS[:2]}
    ties = {kind: causes[kind].strongest(edge_weight) for kind in causes}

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
    """List the ties' channels in graph order. `ties` has a list for each two consecutive layers."""
    members = set[tuple[int, int]]()
    for upper, between_layers in enumerate(ties):
        for tie in between_layers:
            members.update((upper, index) for index in tie.sources)
            members.update((upper + 1, index) for index in tie.targets)
    return [(layers[layer].tensor, index) for layer, index in sorted(members)]


def _graph(ties: list[list[Tie]], layers: Sequence[Layer], reason: str | None) -> Graph:
    edges = []
    blocks = []
    for between_layers, (upper, lower) in zip(ties, itertools.pairwise(layers), strict=False):
        small = []
        for tie in between_layers:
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
