"""Explanations on disk: their folder, and the contents of explain.json."""

from typing import Literal

from pydantic import Field

from weaklink.data.schema import Reading
from weaklink.decisions import NOTHING_NAME, TaskName
from weaklink.layers import Channel, Layer, channel_name
from weaklink.records.run_folder import REPORT, RunFolder
from weaklink.schema import Box, Schema
from weaklink.subject.record import RunSummary

EXPLAIN = "explain.json"
MAPS = "maps"
Method = Literal["gradient", "grad-cam", "occlusion"]


class Deletion(Schema):
    """One map's deletion test."""

    method: Method
    # A tensor name. Occlusion has none.
    layer: str | None
    # The decision's probability, or score, with each of `shares` blurred away, the strongest first.
    scores: list[float]


class ChannelEffect(Schema):
    """The decision with one channel suppressed."""

    channel: Channel
    # The class that it then gets, which may be its own; its own class's score; and the best other class.
    after: int
    score: float
    rival: int


class Explained(Schema):
    """One decision. A detector's image has an entry for each object or, with none, one for nothing."""

    image: str
    # Its number within the image; and a detector's box, in fractions of the input.
    decision: int = 0
    box: Box | None = None
    prediction: int
    score: float = 0
    runner_up: int
    runner_up_score: float = 0
    # Those that decide it most, the strongest first, and what each does.
    channels: list[Channel] = Field(default_factory=list)
    effects: list[ChannelEffect] = Field(default_factory=list)
    # How many channels flip it alone. If none does: how many of the first `channels` do together.
    flipping_channels: int = 0
    flipped_together: int | None = None
    # The file of the leading map, within the folder: float32, at the input's height and width.
    map: str | None = None
    # Every map's test, the leading one first; the shares of the image; and the same for random maps.
    deletions: list[Deletion] = Field(default_factory=list)
    shares: list[float] = Field(default_factory=list)
    random_scores: list[float] = Field(default_factory=list)


class ExplainSummary(RunSummary):
    task: TaskName
    model_name: str
    reading: Reading | None
    classes: list[str]
    layers: list[Layer]
    # What a suppressed channel became: "zero", "mean" or "fills".
    suppression: str
    images: list[Explained]
    notes: list[str]

    @property
    def names(self) -> list[str]:
        """Of the classes, and last, so that -1 finds it, of nothing."""
        return [*self.classes, NOTHING_NAME]

    def channel_name(self, channel: Channel) -> str:
        return channel_name(self.layers, channel)


class ExplainFolder(RunFolder):
    marker = EXPLAIN
    schema = ExplainSummary
    files = (REPORT, MAPS)
    other_run = "other explanations"
