"""The result of steering, which `--json` prints."""

from pathlib import Path

from weaklink.layers import Channel
from weaklink.outline import Outlined
from weaklink.schema import Interval, Schema
from weaklink.subject.spec import ModelSpec


class Tally(Schema):
    """The scored images under one variant of the model."""

    accuracy: float
    # Predictions that went from the source class to the target.
    moved: int
    # Per class: how often it is predicted, and the share of its own images that are right.
    predictions: list[int]
    class_accuracy: list[float | None]


class Steering(Outlined):
    spec: ModelSpec | None = None
    source: int
    target: int
    channels: list[Channel]
    # No choice has seen them.
    images: int
    before: Tally
    after: Tally
    # 95%, for the accuracy lost.
    loss_interval: Interval
    # With no channel off, and `bias` added to the log-probabilities instead.
    biased: Tally
    bias: dict[int, float]
    exported: Path | None
