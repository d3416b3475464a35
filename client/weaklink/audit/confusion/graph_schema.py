"""The `graphs` of audit.json."""

import itertools
from typing import TYPE_CHECKING, Literal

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
    # Its ends are the graph's own figures. Its shape between them is from this many of the scored images.
    images: int


class AgainstRandom(Schema):
    """So many of a graph's channels off, and as many random ones, on some of the scored images."""

    channels: int
    images: int
    # As in Graph.
    accuracy: float
    interval: Interval
    random_accuracy: float
    random_interval: Interval
    beats_random: bool


class Graph(Outlined):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    channels: list[Channel]
    # The edges that are in no block.
    single_edges: list[Edge] = Field(validation_alias="edges", serialization_alias="edges")
    blocks: list[EdgeBlock] = Field(default_factory=list)
    # Why the graph is empty, and what would help.
    reason: str | None = None
    # With the graph's channels off, on the scored images.
    accuracy: float | None = None
    interval: Interval | None = None
    # With as many random channels off in each layer: the mean of the draws.
    random_accuracy: float | None = None
    random_interval: Interval | None = None
    random_accuracies: list[float] = Field(default_factory=list)
    beats_random: bool | None = None
    # For the accuracy that each of the two costs those images. An older record has neither.
    loss_interval: Interval | None = None
    random_loss_interval: Interval | None = None
    # If the graph and the random channels both leave the model at the floor: random parts of each.
    part: AgainstRandom | None = None
    # Per channel, the share of resamples of the swept images whose graph has it too.
    stability: list[float] = Field(default_factory=list)
    curve: Curve | None = None

    @property
    def edges(self) -> list[Edge]:
        """All of them, with each block spelled out."""
        return self.single_edges + [edge for block in self.blocks for edge in block.edges]

    def to_networkx(self) -> "networkx.DiGraph":
        """Nodes are (tensor, index), and edges have a `weight`."""
        import networkx

        graph = networkx.DiGraph()
        for channel in self.channels:
            graph.add_node(channel, layer=channel[0], channel=channel[1])
        graph.add_weighted_edges_from((x.source, x.target, x.weight) for x in self.edges)
        return graph


class Graphs(Outlined):
    violation: Graph
    correction: Graph
    total: Graph

    def by_name(self) -> dict[str, Graph]:
        return dict(self)

    def distinct(self) -> list[tuple[Channel, ...]]:
        """The channels of those that have any. The total graph is often one of the other two."""
        return list(dict.fromkeys(tuple(x.channels) for x in self.by_name().values() if x.channels))

    def by_kind(self) -> dict[str, Graph]:
        """The two that the total graph joins."""
        return {"violation": self.violation, "correction": self.correction}
