"""The `weakest` channels of audit.json."""

from pydantic import Field

from weaklink.layers import Channel
from weaklink.outline import Outlined
from weaklink.schema import Interval, Schema


class Effect(Schema):
    """What one channel, off alone, costs in accuracy."""

    channel: Channel
    # The share of images violated, less that corrected, weighted as the data is; and how many
    # swept or raced images that is from. An older record does not say: it is the swept ones.
    drop: float
    images: int | None = None
    # On a sample of the scored images. An older record has no intervals.
    zeroed: float
    mean: float
    zeroed_interval: Interval | None = None
    mean_interval: Interval | None = None


class RankedChannel(Schema):
    """One of the channels that cost most accuracy alone."""

    channel: Channel
    # As in Effect.
    drop: float
    images: int
    # 95%, for images like these.
    interval: Interval


class MetricChange(Schema):
    """On some of the scored images."""

    images: int
    before: float
    after: float


class Weakest(Outlined):
    """The shortest ordered set that was found to collapse the model, or the most harmful one."""

    channels: list[Channel]
    # On the scored images, after the first, the first two, and so on.
    accuracy: list[float]
    # At or below this accuracy, the model has lost nine tenths of its lead over chance.
    collapse_level: float
    # How many of the channels that takes; null if all of them are not enough.
    collapse: int | None
    search_images: int
    # The set's first channels, then the worst single ones; and the size of their sample.
    effects: list[Effect]
    effect_images: int
    # The worst single channels, the worst first, all on the same images. Empty in an older record.
    ranking: list[RankedChannel] = Field(default_factory=list)
    # The `drop` of the worst.
    max_drop: float
    # For any task but a classifier's, with labels: its usual figure with `worst_channels` off.
    metric: MetricChange | None = None

    @property
    def worst_channels(self) -> list[Channel]:
        """As many of the first as collapse the model, or else as do most harm."""
        return self.channels[: self.collapse or self.accuracy.index(min(self.accuracy)) + 1]
