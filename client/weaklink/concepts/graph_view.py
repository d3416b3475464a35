"""The concept graph, as graph.svg draws it and as the panels list each node's neighbours."""

from dataclasses import dataclass

from weaklink.concepts.schema import Concept, ConceptSummary
from weaklink.page.layout import layered


@dataclass(frozen=True)
class Node:
    # The HTML id of the node's panel.
    anchor: str
    # Its full name, and the shorter one that is drawn in its layer's column.
    title: str
    label: str
    column: int
    is_class: bool = False


@dataclass(frozen=True)
class Edge:
    source: Node
    target: Node
    weight: float
    # Only an edge whose source is needed, but is not enough, has this.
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
    """The concepts and the leading classes, with their edges, laid out in a column for each layer."""

    def __init__(self, summary: ConceptSummary) -> None:
        classes = [leading.class_index for leading in summary.leading_classes]
        places = {layer.tensor: place for place, layer in enumerate(summary.layers)}
        self.concepts = {
            concept.id: _node(summary, concept, number, places[concept.layer])
            for number, concept in enumerate(summary.concepts)
        }
        names = summary.classes
        self.classes = {
            x: Node(f"class-{x}", names[x], names[x], len(places), is_class=True) for x in classes
        }
        self.edges = []
        for edge in summary.edges:
            ends = self.concepts[edge.source], self.concepts[edge.target]
            necessity = edge.necessity if edge.kind == "joint" else None
            self.edges.append(Edge(*ends, edge.weight, necessity))
        self.edges += [
            Edge(self.concepts[x.source], self.classes[x.class_index], x.weight)
            for x in summary.strong_class_edges
            if x.class_index in self.classes
        ]
        self.edges.sort(key=lambda edge: -edge.weight)

        nodes = [*self.concepts.values(), *self.classes.values()]
        columns = [[x for x in nodes if x.column == place] for place in range(len(places) + 1)]
        column_width = max(min(190, 1120 // len(columns)), 124)
        row_height = 34 if len(classes) < 13 else 27
        pairs = [(edge.source, edge.target) for edge in self.edges]
        self.layout = layered(columns, pairs, (column_width, row_height), spread=True)

    def into(self, node: Node) -> list[tuple[Node, Edge]]:
        return [(edge.source, edge) for edge in self.edges if edge.target == node]

    def out_of(self, node: Node) -> list[tuple[Node, Edge]]:
        return [(edge.target, edge) for edge in self.edges if edge.source == node]


def _node(summary: ConceptSummary, concept: Concept, number: int, column: int) -> Node:
    detects = "" if concept.detects is None else f" (label {summary.label_name(concept.detects)})"
    title = concept.name or f"{concept.id}{detects}"
    label = concept.name or f"concept {concept.id.rpartition('/')[2]}"
    return Node(f"concept-{number}", title, label, column)
