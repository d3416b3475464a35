"""The concept graph, as graph.svg draws it and as the panels list each node's neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

from weaklink.concepts.schema import Concept, ConceptSummary
from weaklink.page.layout import layered


@dataclass(frozen=True)
class Node:
    # The id of its panel.
    anchor: str
    # In full, and as it is drawn within its layer's column.
    title: str
    label: str
    column: int
    is_class: bool = False


@dataclass(frozen=True)
class Edge:
    source: Node
    target: Node
    weight: float
    # For a source that is needed but is not enough. Otherwise None.
    necessity: float | None = None

    @property
    def is_joint(self) -> bool:
        return self.necessity is not None

    @property
    def skips(self) -> bool:
        return self.target.column > self.source.column + 1

    @property
    def opacity(self) -> float:
        return 0.25 + 0.6 * self.weight if self.necessity is None else self.necessity - 0.35


class ConceptGraph:
    def __init__(self, summary: ConceptSummary, classes: Sequence[int]) -> None:
        """`classes` are those to draw."""
        places = {layer.tensor: place for place, layer in enumerate(summary.layers)}
        self.concepts = {
            concept.id: _node(summary, concept, number, places[concept.layer])
            for number, concept in enumerate(summary.concepts)
        }
        names = summary.classes
        self.classes = {
            x: Node(f"class-{x}", names[x], names[x], len(places), is_class=True) for x in classes
        }
        self.edges = [
            Edge(
                self.concepts[x.source],
                self.concepts[x.target],
                x.weight,
                x.necessity if x.kind == "joint" else None,
            )
            for x in summary.edges
        ]
        self.edges += [
            Edge(self.concepts[x.source], self.classes[x.class_index], x.weight)
            for x in summary.strong_class_edges
            if x.class_index in self.classes
        ]
        self.edges.sort(key=lambda edge: -edge.weight)

        nodes = [*self.concepts.values(), *self.classes.values()]
        columns = [[x for x in nodes if x.column == place] for place in range(len(places) + 1)]
        step = max(min(190, 1120 // len(columns)), 124), 34 if len(classes) < 13 else 27
        self.layout = layered(
            columns, [(x.source, x.target) for x in self.edges], step, spread=True
        )

    def into(self, node: Node) -> list[tuple[Node, Edge]]:
        return [(edge.source, edge) for edge in self.edges if edge.target == node]

    def out_of(self, node: Node) -> list[tuple[Node, Edge]]:
        return [(edge.target, edge) for edge in self.edges if edge.source == node]


def _node(summary: ConceptSummary, concept: Concept, number: int, column: int) -> Node:
    detects = "" if concept.detects is None else f" (label {summary.label_name(concept.detects)})"
    title = concept.name or f"{concept.id}{detects}"
    return Node(
        f"concept-{number}",
        title,
        concept.name or f"concept {concept.id.rpartition('/')[2]}",
        column,
    )
