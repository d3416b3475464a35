"""The `shortcuts` of audit.json."""

from weaklink.layers import Channel
from weaklink.schema import Box, Interval, OfClass, Schema


class ShortcutExample(Schema):
    image: str
    hash: str
    box: Box


class Shortcut(OfClass):
    """A patch that drags other images into a class when it is pasted on them."""

    # Those that pass it on, the strongest first.
    channels: list[Channel]
    # Where the first example has it, and whether others have it elsewhere.
    box: Box
    moves: bool
    examples: list[ShortcutExample]
    # Of so many pastings on images of other classes, the share that became the class; and that share
    # for the control that did most: other parts of the same images, or the same part of others.
    pasted: int
    dragged: float
    interval: Interval
    control: float
    # How many images that are predicted as the class were examined, how many of those carry the
    # patch, and how many of these keep the class when it is covered.
    examined: int
    carriers: int
    kept_when_covered: int


class ShortcutCoverage(Schema):
    """A search can prove a shortcut. It cannot show that there is none."""

    # How many of the classes that have images were searched, and on how many images each at most.
    searched: int
    classes: int
    images: int
    # Which were searched. Null in an older record.
    searched_classes: list[int] | None = None
