"""A concepts folder: the contents of concepts.json, and its pictures."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from weaklink.errors import InputError
from weaklink.record.commit import Commit, finish_commit
from weaklink.record.folder import check_format, read_pictures, write_pictures
from weaklink.record.schema import (
    FORMAT,
    Interval,
    Layer,
    OfClass,
    Part,
    Preprocessing,
    Reading,
    faults,
)

CONCEPTS = "concepts.json"


class Concept(Part):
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


class Formation(Part):
    """How one layer's concepts were formed."""

    layer: str
    by: Literal["filters", "activations"]
    silhouette: float | None
    # Mean correlation of activations, within and between concepts.
    within: float | None
    between: float | None
    dead: list[int]


class Link(Part):
    """The full scores between two layers: [source concepts, target concepts]."""

    sources: list[str]
    targets: list[str]
    sufficiency: list[list[float]]
    necessity: list[list[float]]


class ConceptEdge(Part):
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


class Detector(Part):
    layer: str
    channel: int
    # The value in the mask files.
    label: int
    # At the quantile that matches the label's area, and at 0.99.
    iou: float
    iou_at_99: float
    chance: float


class ConceptSettings(Part):
    """A folder is written again only by a run in which all of these are the same."""

    model: str
    output: str
    images: str
    masks: str | None
    preprocessing: Preprocessing | None
    input_shape: tuple[int, ...]
    layers: list[str]
    seed: int
    cluster_by: Literal["filters", "activations"]
    distance: float | None
    threshold: float
    decision: str = ""


class ConceptSummary(Part):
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


@dataclass(frozen=True)
class ConceptRecord:
    summary: ConceptSummary
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    def write(self, commit: Commit) -> None:
        write_pictures(commit, self.pictures)
        commit.text(CONCEPTS, self.summary.model_dump_json(indent=1))

    @classmethod
    def read(cls, folder: Path) -> "ConceptRecord":
        finish_commit(folder)
        try:
            content = json.loads((folder / CONCEPTS).read_bytes())
            check_format(content, folder)
            return cls(ConceptSummary.model_validate(content), read_pictures(folder))
        except (ValueError, OSError, zipfile.BadZipFile) as error:
            cause = faults(error) if isinstance(error, ValidationError) else error
            raise InputError(
                f"The concepts in {folder} cannot be read ({cause}). Run `weaklink concepts` again, into a new folder."
            ) from None
