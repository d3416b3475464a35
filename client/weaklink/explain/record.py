"""Explanations on disk: their folder, and the contents of explain.json."""

from typing import Literal

from pydantic import Field

from weaklink.data.schema import Reading
from weaklink.decisions import TaskName
from weaklink.layers import Channel
from weaklink.records.run_folder import REPORT, RunFolder
from weaklink.schema import Box, Schema
from weaklink.subject.record import ClassesAndLayers, RunSummary

EXPLAIN = "explain.json"
MAPS = "maps"
Method = Literal["gradient", "grad-cam", "occlusion"]


class Deletion(Schema):
    """One map's deletion test."""

    method: Method
    # The tensor that the map was taken at. Occlusion has none.
    layer: str | None
    # The decision's probability, or score, as each of `shares` of the image is blurred away.
    # The parts with the strongest evidence go first.
    scores: list[float]


class ChannelEffect(Schema):
    """The decision with one channel suppressed."""

    channel: Channel
    # The class that the decision then gets, which may be the same.
    after: int
    # The score of its clean class, and the best of the other classes.
    score: float
    rival: int


class Explained(Schema):
    """One decision. A detector's image has an entry for each object or, with none, one for nothing."""

    image: str
    # The decision's number within the image.
    decision: int = 0
    # A detector's box, in fractions of the input.
    box: Box | None = None
    prediction: int
    score: float = 0
    runner_up: int
    runner_up_score: float = 0
    # The channels that decide it most, the strongest first, and what suppressing each does.
    channels: list[Channel] = Field(default_factory=list)
    effects: list[ChannelEffect] = Field(default_factory=list)
    # How many channels flip it alone.
    flipping_channels: int = 0
    # If none does, this many of the first `channels` flip it together.
    flipped_together: int | None = None
    # The file of the leading map, within the folder: float32, at the input's height and width.
    map: str | None = None
    # Each map's deletion test, the leading map first.
    deletions: list[Deletion] = Field(default_factory=list)
    # The shares of the image that the tests blur away, and the scores that random maps then leave.
    shares: list[float] = Field(default_factory=list)
    random_scores: list[float] = Field(default_factory=list)


class ExplainSummary(ClassesAndLayers, RunSummary):
    task: TaskName
    model_name: str
    reading: Reading | None
    # What a suppressed channel became: "zero", "mean" or "fills".
    suppression: str
    images: list[Explained]
    notes: list[str]


class ExplainFolder(RunFolder):
    marker = EXPLAIN
    schema = ExplainSummary
    files = (REPORT, MAPS)
    other_run = "other explanations"
