"""A graph as a drawing, and as GraphML. In both, the edges of a tie meet in one point."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import IO

from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.schema import AuditSummary
from weaklink.layers import Channel
from weaklink.page.layout import Layout, layered
from weaklink.wording import printable

# A tie with at least this many channels on each side is drawn as a bundle.
FEWEST_BUNDLED = 3
MOST_DRAWN = 48
Ends = tuple[Channel, Channel]


@dataclass(frozen=True)
class Bundle:
    """A tie as it is drawn. Each of its sources has an edge to each of its targets."""

    sources: list[Channel]
    targets: tuple[Channel, ...]
    kind: str
    # Its lines meet in this point.
    middle: tuple[float, float]


@dataclass(frozen=True)
class GraphDrawing:
    """A graph with its nodes placed and its ties bundled, ready for graph.svg."""

    layout: Layout[Channel]
    # These edges are in no bundle.
    edges: list[Ends]
    bundles: list[Bundle]
    # Each channel and edge is in the "violation" graph, the "correction" graph or "both".
    kinds: dict[Channel | Ends, str]


def drawn_channels(graph: Graph, ranks: Mapping[Channel, int]) -> list[Channel]:
    """Picks the channels to draw. Ties can put thousands in a graph, so each layer keeps its worst."""
    if len(graph.channels) <= MOST_DRAWN:
        return graph.channels
    by_layer = defaultdict(list)
    for channel in sorted(graph.channels, key=ranks.__getitem__):
        by_layer[channel[0]].append(channel)
    most = max(MOST_DRAWN // len(by_layer), 1)
    return [channel for channels in by_layer.values() for channel in channels[:most]]


def drawing_of(summary: AuditSummary, graph: Graph, ranks: Mapping[Channel, int]) -> GraphDrawing:
    drawn = set(drawn_channels(graph, ranks))
    columns = [
        [channel for channel in graph.channels if channel[0] == layer.tensor and channel in drawn]
        for layer in summary.layers
    ]
    edges = list(_edges_among(graph, drawn))
    kinds: dict[Channel | Ends, str] = {}
    for kind, subgraph in summary.graphs.by_kind().items():
        if graph is summary.graphs.total or graph is subgraph:
            parts: list[Channel | Ends] = [*subgraph.channels, *_edges_among(subgraph, drawn)]
            for part in parts:
                kinds[part] = "both" if part in kinds else kind
    layout = layered(columns, edges, (160, 50))

    bundles = []
    for (kind, targets), sources in _ties(edges, kinds).items():
        if min(len(sources), len(targets)) >= FEWEST_BUNDLED:
            x = (layout.places[sources[0]][0] + layout.places[targets[0]][0]) / 2
            y = fmean(layout.places[channel][1] for channel in (*sources, *targets))
            bundles.append(Bundle(sources, targets, kind, (x, y)))
    bundled = {ends for tie in bundles for ends in itertools.product(tie.sources, tie.targets)}
    return GraphDrawing(layout, [ends for ends in edges if ends not in bundled], bundles, kinds)


def _edges_among(graph: Graph, channels: set[Channel]) -> Iterator[Ends]:
    for edge in graph.single_edges:
        if edge.source in channels and edge.target in channels:
            yield edge.source, edge.target
    for block in graph.blocks:
        sources = [channel for channel in block.sources if channel in channels]
        targets = [channel for channel in block.targets if channel in channels]
        yield from itertools.product(sources, targets)


def _ties(
    edges: list[Ends], kinds: dict[Channel | Ends, str]
) -> dict[tuple[str, tuple[Channel, ...]], list[Channel]]:
    """Groups the sources that have edges of the same kind to the very same targets."""
    targets_of = defaultdict(list)
    for source, target in edges:
        targets_of[source, kinds[source, target]].append(target)
    sources_of = defaultdict(list)
    for (source, kind), targets in targets_of.items():
        sources_of[kind, tuple(sorted(targets))].append(source)
    return sources_of


def write_graphml(summary: AuditSummary, graph: Graph, file: IO[bytes]) -> None:
    """Writes a graph as GraphML. A block is a node, with an edge from each source and to each target."""
    import networkx

    names = {channel: summary.channel_name(channel) for channel in graph.channels}
    written = networkx.DiGraph()
    if screen := summary.sweep.screen:
        written.graph.update(screened=True, recall_bound=screen.recall_bound)
    for channel, stays in zip(graph.channels, graph.stability, strict=True):
        layer = printable(channel[0])
        written.add_node(names[channel], layer=layer, channel=channel[1], stability=stays)
    for edge in graph.single_edges:
        written.add_edge(names[edge.source], names[edge.target], weight=edge.weight)
    for number, block in enumerate(graph.blocks, 1):
        tie = f"tie {number}"
        written.add_node(tie, tie=True)
        written.add_edges_from(((names[x], tie) for x in block.sources), weight=block.weight)
        written.add_edges_from(((tie, names[x]) for x in block.targets), weight=block.weight)
    networkx.write_graphml(written, file)
