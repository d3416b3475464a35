"""A repair on disk: its folder, and the contents of repair.json."""

from typing import Literal

from weaklink.data.schema import Reading, RunIdentity
from weaklink.folder.run_folder import REPORT, RunFolder, read_json
from weaklink.layers import Channel, Layer, channel_name
from weaklink.schema import FORMAT, Interval, OfClass, Schema

REPAIR = "repair.json"
Method = Literal["gains", "joint passes", "chosen"]
# Only the first is exported.
Verdict = Literal["repaired", "achieves nothing", "over budget"]


class ChannelGain(Schema):
    """The channel becomes gain * value + (1 - gain) * fill."""

    channel: Channel
    gain: float
    fill: float


class Figures(Schema):
    """One variant of the model, in a default ONNX Runtime session, on images that no choice has seen."""

    # Of the failures: how many are right, and how many still get the wrong answer that they had.
    failures_right: int
    failures_unchanged: int
    # On the ordinary images. With no labels, it is agreement with the untouched model.
    accuracy: float


class ClassChange(OfClass):
    images: int
    before: float
    after: float


class Split(Schema):
    # How many the fit used, and how many were kept from it for the figures.
    fitted: int
    unseen: int


class Crutch(OfClass):
    """A proven shortcut among the ordinary images. It is covered in them, since losing it is the aim."""

    # How many of the unseen images carry it; and how many of those were right, and now are, as they come.
    carriers: int
    right_before: int
    right_after: int


class RepairSettings(RunIdentity):
    # A hash of the failures; and the channels that the user chose.
    failures: str
    off: list[Channel]


class RepairSummary(Schema):
    format: int = FORMAT
    settings: RepairSettings
    model_name: str
    reading: Reading | None
    classes: list[str]
    labelled: bool
    layers: list[Layer]
    method: Method
    # Null if the user chose the channels and gave none.
    max_accuracy_loss: float | None
    verdict: Verdict
    # Whether the time budget ended the search.
    was_cut_short: bool = False
    # The file's name, if it was written.
    exported: str | None
    # Those that were turned down, the furthest first.
    channels: list[Channel]
    gains: list[ChannelGain]
    failures: Split
    ordinary: Split
    # The classes that the failures were most often given.
    wrong_classes: list[int]
    before: Figures
    after: Figures
    # 95%, for the accuracy lost.
    loss_interval: Interval
    # With no channel changed, and `bias` added to the logits instead. Null if there are no failures.
    biased: Figures | None
    bias: dict[int, float]
    per_class: list[ClassChange]
    crutches: list[Crutch]
    notes: list[str]

    @property
    def loss(self) -> float:
        return self.before.accuracy - self.after.accuracy

    def channel_name(self, channel: Channel) -> str:
        return channel_name(self.layers, channel)


class RepairFolder(RunFolder):
    marker = REPAIR
    files = (REPORT,)
    other_run = "another repair"

    def saved_settings(self) -> RepairSettings:
        return read_json(self.path / REPAIR, RepairSummary).settings
