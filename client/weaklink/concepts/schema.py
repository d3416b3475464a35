"""The contents of concepts.json."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from weaklink.data.schema import Preprocessing, Reading
from weaklink.layers import Channel, Layer
from weaklink.schema import FORMAT, Interval, OfClass, Schema

ClusterBy = Literal["filters", "activations"]


class Concept(Schema):
    id: str
    layer: str
    channels: list[int]
    # The user's name for it, and the mask label that most of its detectors share.
    name: str | None = None
    detects: int | None = None
    # The mean correlation between its channels, that of random groups of its size, and the share
    # of those that are as coherent.
    coherence: float | None = None
    random_coherence: float | None = None
    p: float | None = None
    # Its map's largest value over all images, and the images that excite it most.
    peak: float = 0
    images: list[str] = Field(default_factory=list)

    @property
    def members(self) -> list[Channel]:
        return [(self.layer, index) for index in self.channels]


class Formation(Schema):
    """How one layer's concepts were formed."""

    layer: str
    by: ClusterBy
    silhouette: float | None
    # Mean correlation of activations, within and between concepts.
    within: float | None
    between: float | None
    dead: list[int]


class Link(Schema):
    """The full scores between two layers: [source concepts, target concepts]."""

    sources: list[str]
    targets: list[str]
    sufficiency: list[list[float]]
    necessity: list[list[float]]

    def cells(self) -> Iterator[tuple[str, str, float, float]]:
        """(source, target, sufficiency, necessity)"""
        for row, source in enumerate(self.sources):
            for column, target in enumerate(self.targets):
                yield source, target, self.sufficiency[row][column], self.necessity[row][column]


class ConceptEdge(Schema):
    source: str
    target: str
    weight: float
    # "joint" is a source that is needed but not enough: joint with others, or inhibitory.
    kind: Literal["sufficient", "joint"]
    necessity: float = 0


class ClassEdge(OfClass):
    source: str
    # The relative fall in the class's probability when the concept is zeroed.
    weight: float


class Trail(OfClass):
    concepts: list[str]
    score: float
    # For a class's best trail: what is left of the class with the trail zeroed, and with random
    # channels of the same counts. It is the share of predictions kept or, for pixels, Dice.
    kept: float | None = None
    random_kept: float | None = None
    # Also for it, by concept: the mean of its class map on the class's example, as a share of its
    # layer's. Below 0, it speaks against the class. Null if the model has no gradient.
    support: list[float] | None = None


class ClassFound(OfClass):
    # The images on which the class is predicted at all, and the one that the report shows.
    images: int
    example: str
    # If it has no trail: below this threshold it would have one. Null if none would do.
    threshold: float | None = None


class Detector(Schema):
    layer: str
    channel: int
    # The value in the mask files.
    label: int
    # At the quantile that matches the label's area, and at 0.99.
    iou: float
    iou_at_99: float
    chance: float


class ConceptSettings(Schema):
    """A folder is written again only by a run in which all of these are the same."""

    model: str
    output: str
    images: str
    masks: str | None
    preprocessing: Preprocessing | None
    input_shape: tuple[int, ...]
    layers: list[str]
    seed: int
    cluster_by: ClusterBy
    distance: float | None
    threshold: float
    decision: str = ""


class ConceptSummary(Schema):
    format: int = FORMAT
    settings: ConceptSettings
    reading: Reading | None = None
    model_path: str
    input_range: Interval
    versions: dict[str, str]
    device: str
    segmentation: bool
    classes: list[str]
    layers: list[Layer]
    # How many images there were, and how many the graph was measured on.
    images: int
    graph_images: int
    formations: list[Formation]
    concepts: list[Concept]
    links: list[Link]
    edges: list[ConceptEdge]
    class_edges: list[ClassEdge]
    # The most often predicted first.
    predicted: list[ClassFound]
    trails: list[Trail]
    detectors: list[Detector]
    notes: list[str]
    warnings: list[str]

    @property
    def strong_class_edges(self) -> list[ClassEdge]:
        return [edge for edge in self.class_edges if edge.weight > self.settings.threshold]
