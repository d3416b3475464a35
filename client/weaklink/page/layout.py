"""Place a layered graph: a column per layer, with nodes ordered so that few edges cross."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
# This many pixels above the nodes are left for the columns' headings.
TOP = 44


@dataclass(frozen=True)
class Layout(Generic[Node]):
    """The size of a drawing, and the middles of its columns and nodes, all in pixels."""

    width: float
    height: float
    columns: list[float]
    places: dict[Node, tuple[float, float]]


def layered(
    columns: Sequence[Sequence[Node]],
    edges: Iterable[tuple[Node, Node]],
    step: tuple[float, float],
    spread: bool = False,
) -> Layout[Node]:
    """Orders each column's nodes by the mean height of their sources.

    `step` is the distance between columns and between rows. A short column is centred, unless
    `spread` makes it fill the height.
    """
    rows = max(8 if spread else 0, *map(len, columns))
    links = list(edges)
    across = [step[0] * (index + 0.5) for index in range(len(columns))]
    places: dict[Node, tuple[float, float]] = {}

    def height_of_sources(node: Node) -> float:
        heights = [
            places[source][1] for source, target in links if target == node and source in places
        ]
        return sum(heights) / len(heights) if heights else float("inf")

    for x, column in zip(across, columns, strict=True):
        for row, node in enumerate(sorted(column, key=height_of_sources)):
            if spread:
                place = (row + 0.5) * rows / len(column)
            else:
                place = row + 0.5 + (rows - len(column)) / 2
            places[node] = (x, TOP + step[1] * place)
    return Layout(step[0] * len(columns), TOP + step[1] * max(rows, 1), across, places)
