"""A contrast on disk: its folder, and the contents of contrast.json."""

from weaklink.layers import Channel, Layer, channel_name
from weaklink.records.run_folder import RunFolder
from weaklink.schema import Box, OfClass, Schema
from weaklink.subject.record import RunIdentity, RunSummary

CONTRAST = "contrast.json"
# A group is shared if this many images of the other class hold it.
FEWEST_SHARING = 3


class Example(Schema):
    """One segment of an image. Its box is in fractions of the model's input."""

    image: str
    label: int
    box: Box


class Carrier(Schema):
    channel: Channel
    # The chance that it responds more to one of the concept's segments than to any other segment.
    auroc: float


class PairConcept(OfClass):
    """A group of similar segments, which speaks for its class against the other one."""

    # Such as "shirt 1". The strongest of a class is its first.
    name: str
    # The images that hold it, of its own class and of the other.
    own_images: int
    other_images: int
    p_images: float
    # The share of the images in which more of it would move the model towards its class.
    tcav: float
    p_tcav: float
    # How far it would, on average; and that times the gap between its shares of the classes' images.
    slope: float
    strength: float
    passes: bool
    examples: list[Example]
    # The channels of the concepts' own layer that single it out best.
    carriers: list[Carrier]


class FlippingChannel(Schema):
    """Suppressing it turned some swept images from `before` to `after`."""

    channel: Channel
    before: int
    after: int
    images: int
    # The passing concept that it singles out best, if it does so for any.
    concept: str | None
    auroc: float | None


class ContrastSettings(RunIdentity):
    pair: tuple[int, int]
    layer: str


class ContrastSummary(RunSummary):
    settings: ContrastSettings
    model_name: str
    classes: list[str]
    layers: list[Layer]
    # For each class of the pair: its images, and those of them that the model takes for the other.
    images: tuple[int, int]
    errors: tuple[int, int]
    segments: int
    # Both of a concept's p-values must be below this.
    alpha: float
    # Every group that was tested, the strongest first.
    candidates: list[PairConcept]
    # The leading ones, of so many in all.
    channels: list[FlippingChannel]
    flipping_channels: int

    @property
    def concepts(self) -> list[PairConcept]:
        """Those that pass."""
        return [concept for concept in self.candidates if concept.passes]

    @property
    def leads(self) -> list[PairConcept]:
        """For a pair that is confused: of the groups that both classes hold, the strongest each way."""
        if not (any(self.errors) or self.channels):
            return []
        shared = [
            x
            for x in self.candidates
            if not x.passes and x.p_tcav < self.alpha and x.other_images >= FEWEST_SHARING
        ]
        strongest = {x.class_index: x for x in sorted(shared, key=lambda x: x.slope)}
        return [strongest[index] for index in self.settings.pair if index in strongest]

    def flipping_carriers(self, concept: PairConcept) -> list[Channel]:
        """The leading channels that flip the pair and carry the concept. One may flip it both ways."""
        return list(dict.fromkeys(x.channel for x in self.channels if x.concept == concept.name))

    def other_class(self, index: int) -> int:
        return sum(self.settings.pair) - index

    def images_of(self, index: int) -> int:
        return self.images[self.settings.pair.index(index)]

    def channel_name(self, channel: Channel) -> str:
        return channel_name(self.layers, channel)


class ContrastFolder(RunFolder):
    marker = CONTRAST
    schema = ContrastSummary
    other_run = "another contrast"
