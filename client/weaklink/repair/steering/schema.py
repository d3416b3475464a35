"""The result of steering, which `--json` prints."""

from pathlib import Path

from weaklink.layers import Channel
from weaklink.outline import Outlined
from weaklink.schema import Interval, Schema
from weaklink.subject.spec import ModelSpec


class Tally(Schema):
    """What one variant of the model makes of the unseen images."""

    accuracy: float
    # This many predictions went from the source class to the target.
    moved: int
    # Each class is predicted this often, and has this share of its own images right.
    predictions: list[int]
    class_accuracy: list[float | None]


class Steering(Outlined):
    """The channels that were chosen, and what turning them off does."""

    spec: ModelSpec
    source: int
    target: int
    channels: list[Channel]
    # The figures are from this many images, which no choice has seen.
    images: int
    before: Tally
    after: Tally
    # This is the 95% interval of the accuracy that is lost.
    loss_interval: Interval
    # The control turns no channel off, and adds `bias` to the log-probabilities instead.
    biased: Tally
    bias: dict[int, float]
    exported: Path | None
