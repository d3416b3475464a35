"""The schema of the `graphs` in audit.json."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, Field

from weaklink.layers import Channel
from weaklink.outline import Outlined
from weaklink.schema import Interval, Schema

if TYPE_CHECKING:
    import networkx

EdgeWeight = Literal["flips", "pairs"]


class Edge(Schema):
    source: Channel
    target: Channel
    weight: int


class EdgeBlock(Schema):
    """A large tie: each source has an edge of this weight to each target."""

    sources: list[Channel]
    targets: list[Channel]
    weight: int

    @property
    def edges(self) -> list[Edge]:
        pairs = itertools.product(self.sources, self.targets)
        return [Edge(source=source, target=target, weight=self.weight) for source, target in pairs]


class Curve(Schema):
    """Accuracy as a growing share of a graph is turned off (the paper's Figure 3)."""

    fractions: list[float]
    accuracy: list[float]
    random_accuracy: list[float]
    # The ends are the graph's own figures. The shape between them is from this many scored images.
    images: int


class AgainstRandom(Schema):
    """A comparison of some of a graph's channels with as many random ones, on some scored images."""

    channels: int
    images: int
    # These mean the same as the fields of Graph that have their names.
    accuracy: float
    interval: Interval
    random_accuracy: float
    random_interval: Interval
    beats_random: bool


class Graph(Outlined):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    channels: list[Channel]
    # These are the edges that are in no block.
    single_edges: list[Edge] = Field(validation_alias="edges", serialization_alias="edges")
    blocks: list[EdgeBlock] = Field(default_factory=list)
    # An empty graph says here why it is empty, and what would help.
    reason: str | None = None
    # This is the accuracy on the scored images with the graph's channels off.
    accuracy: float | None = None
    interval: Interval | None = None
    # Each random draw turns off as many channels in each layer. The first figure is their mean.
    random_accuracy: float | None = None
    random_interval: Interval | None = None
    random_accuracies: list[float] = Field(default_factory=list)
    # If the draws were costly, all ran on only this many images, and each other image ran one.
    random_images: int | None = None
    beats_random: bool | None = None
    # These are 95% intervals for the accuracy that the graph, and the random draws, lose.
    # They are null if they were not measured.
    loss_interval: Interval | None = None
    random_loss_interval: Interval | None = None
    # Parts of the two are compared if both leave the model with almost no lead over chance.
    part: AgainstRandom | None = None
    # Each channel is in this share of the graphs that resamples of the swept images give.
    stability: list[float] = Field(default_factory=list)
    curve: Curve | None = None

    @property
    def edges(self) -> list[Edge]:
        """Every edge of the graph, with each block spelled out."""
        return self.single_edges + [edge for block in self.blocks for edge in block.edges]

    def to_networkx(self) -> "networkx.DiGraph":
        """Convert the graph to NetworkX. Nodes are (tensor, index), and edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        for channel in self.channels:
            graph.add_node(channel, layer=channel[0], channel=channel[1])
        graph.add_weighted_edges_from(
            (edge.source, edge.target, edge.weight) for edge in self.edges
        )
        return graph


class Graphs(Outlined):
    violation: Graph
    correction: Graph
    total: Graph

    def by_name(self) -> dict[str, Graph]:
        return dict(self)

    def distinct(self) -> list[tuple[Channel, ...]]:
        """List each graph's channels, with no empty set and no repeat: the total is often a repeat."""
        sets = (tuple(graph.channels) for graph in self.by_name().values())
        return list(dict.fromkeys(filter(None, sets)))

    def updated(self, fields: Callable[[Graph], dict[str, Any]]) -> "Graphs":
        """Copy the graphs, and give each one that has channels the fields that are made for it."""
        graphs = {name: graph for name, graph in self.by_name().items() if graph.channels}
        changed = {name: graph.model_copy(update=fields(graph)) for name, graph in graphs.items()}
        return self.model_copy(update=changed)

    def by_kind(self) -> dict[str, Graph]:
        """The two graphs that the total graph joins, by the kind of flip that each is made of."""
        return {"violation": self.violation, "correction": self.correction}
