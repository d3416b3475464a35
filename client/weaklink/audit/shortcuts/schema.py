"""The `shortcuts` of audit.json."""

from weaklink.layers import Channel
from weaklink.schema import Box, Interval, OfClass, Schema


class ShortcutExample(Schema):
    image: str
    hash: str
    box: Box


class Shortcut(OfClass):
    """A patch that drags other images into a class when it is pasted on them."""

    # The channels that pass the patch on, the strongest first.
    channels: list[Channel]
    # The patch's place, in fractions of the input. If it moves, that is its place in the first example.
    box: Box
    moves: bool
    examples: list[ShortcutExample]
    # How often it was pasted on images of other classes, and the share of those that became the class.
    pasted: int
    dragged: float
    interval: Interval
    # The share that the stronger control dragged: other parts of the same images, or the same part
    # of other images.
    control: float
    # How many images that are predicted as the class were examined, how many of those carry the
    # patch, and how many of these keep the class when it is covered.
    examined: int
    carriers: int
    kept_when_covered: int


class ShortcutCoverage(Schema):
    """How much was searched. A search can prove a shortcut, but cannot show that there is none."""

    # How many of the classes that have images were searched, and on how many images each at most.
    searched: int
    classes: int
    images: int
    # The indices of the classes that were searched.
    searched_classes: list[int]
