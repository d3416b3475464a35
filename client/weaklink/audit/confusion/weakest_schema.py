"""The schema of the `weakest` channels in audit.json."""

from pydantic import Field

from weaklink.layers import Channel
from weaklink.outline import Outlined
from weaklink.schema import Interval, Schema


class Effect(Schema):
    """What one channel, off alone, costs in accuracy."""

    channel: Channel
    # This is the share of images that turn wrong, less the share that turn right, weighted as the
    # data is.
    drop: float
    # The drop is from this many images.
    images: int
    # These are the losses on a sample of the scored images, with the channel at zero and at its mean.
    # A null interval was not measured.
    zeroed: float
    mean: float
    zeroed_interval: Interval | None = None
    mean_interval: Interval | None = None


class RankedChannel(Schema):
    """One of the channels that cost most accuracy alone."""

    channel: Channel
    # These two mean the same as in Effect.
    drop: float
    images: int
    # This is the 95% interval of the drop, on images like these.
    interval: Interval


class MetricChange(Schema):
    """A task's usual figure before and after a change, on some of the scored images."""

    images: int
    before: float
    after: float


class Weakest(Outlined):
    """The shortest ordered set that was found to collapse the model, or the most harmful one."""

    channels: list[Channel]
    # The scored images have these accuracies with the first channel off, the first two, and so on.
    accuracy: list[float]
    # At or below this accuracy, the model has lost nine tenths of its lead over chance.
    collapse_level: float
    # It takes this many of the channels to reach that level. It is null if all are not enough.
    collapse: int | None
    search_images: int
    # The set's first channels come first, and then the worst single ones. All share one sample.
    effects: list[Effect]
    effect_images: int
    # The worst single channels are ranked on the same images, the worst first. It may be empty.
    ranking: list[RankedChannel] = Field(default_factory=list)
    # This is the `drop` of the worst single channel.
    max_drop: float
    # If the task has a figure besides accuracy, such as mAP, `worst_channels` change it by this.
    metric: MetricChange | None = None

    @property
    def worst_channels(self) -> list[Channel]:
        """The first channels: as many as collapse the model, or else as many as do most harm."""
        return self.channels[: self.collapse or self.accuracy.index(min(self.accuracy)) + 1]
