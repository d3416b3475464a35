"""The contents of concepts.json."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from weaklink.data.schema import Reading
from weaklink.layers import Channel, Layer
from weaklink.schema import Interval, OfClass, Schema
from weaklink.subject.record import RunIdentity, RunSummary

ClusterBy = Literal["filters", "activations"]
# The trails of this many classes are checked and shown.
LEADING_CLASSES = 24
# A trail must leave its class this much less than each control does.
LEAST_LEAD = 0.25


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
    # If it beats the random ones: the same for the other classes. Then, whether it clearly beats both.
    others_kept: float | None = None
    beats_controls: bool | None = None
    # Also for it, by concept: the mean of its class map on the class's example, as a share of its
    # layer's. Below 0, it speaks against the class. Null if the model has no gradient.
    support: list[float] | None = None

    @property
    def beats_random(self) -> bool:
        return self.kept is not None and self.kept + LEAST_LEAD <= (self.random_kept or 0)

    @property
    def is_proven(self) -> bool:
        return bool(self.beats_controls)


class ClassStep(Schema):
    """The channels of one layer that fire most for a class."""

    layer: str
    channels: list[int]
    # Of their effect on the class, the share that passes through the next step. The last has none.
    weight: float | None

    @property
    def members(self) -> list[Channel]:
        return [(self.layer, index) for index in self.channels]


class ClassTrail(OfClass):
    """One that was sought for a class that the concept graph gives no trail of its own."""

    steps: list[ClassStep]
    # As in Trail, with the channels at their means, on so many images that had no part in choosing them.
    images: int
    kept: float
    random_kept: float
    others_kept: float
    beats_controls: bool


class ClassFound(OfClass):
    # The images on which the class is predicted at all, and the one that the report shows.
    images: int
    example: str
    # If it has no trail: below this threshold it would have one. Null if none would do.
    threshold: float | None = None


class Detector(Schema):
    layer: str
    channel: int
    # The value in the mask files, or the number that --mask-values gives it.
    label: int
    # At the quantile that matches the label's area, and at 0.99.
    iou: float
    iou_at_99: float
    chance: float


class ConceptSettings(RunIdentity):
    # A hash of the masks, if there are any.
    masks: str | None
    seed: int
    cluster_by: ClusterBy
    distance: float | None
    threshold: float


class ConceptSummary(RunSummary):
    settings: ConceptSettings
    reading: Reading | None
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
    class_trails: list[ClassTrail] = Field(default_factory=list)
    detectors: list[Detector]
    # The name of each label of the masks.
    mask_labels: dict[int, str]
    notes: list[str]
    warnings: list[str]

    def label_name(self, label: int) -> str:
        return self.mask_labels.get(label, str(label))

    @property
    def leading_classes(self) -> list[ClassFound]:
        return self.predicted[:LEADING_CLASSES]

    @property
    def proven_trails(self) -> dict[int, Trail | ClassTrail]:
        """By class, in the order of `predicted`: the trail that beats its controls."""
        proven: dict[int, Trail | ClassTrail] = {
            x.class_index: x for x in self.class_trails if x.beats_controls
        }
        proven |= {x.class_index: x for x in self.trails if x.is_proven}
        return {
            x.class_index: proven[x.class_index] for x in self.predicted if x.class_index in proven
        }

    @property
    def strong_class_edges(self) -> list[ClassEdge]:
        return [edge for edge in self.class_edges if edge.weight > self.settings.threshold]
