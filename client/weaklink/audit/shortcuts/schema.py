"""The `shortcuts` of audit.json. A shortcut is a patch, or a *look* that covers the image."""

from typing import Literal

from weaklink.arrays import Array
from weaklink.layers import Channel
from weaklink.schema import Box, Interval, OfClass, Schema

LookKind = Literal["dark", "bright", "low_contrast", "colour_cast", "grey", "blur", "noise", "jpeg"]


class ShortcutExample(Schema):
    image: str
    hash: str


class PatchExample(ShortcutExample):
    box: Box


class LookExample(ShortcutExample):
    box: None = None


class ProvenCue(OfClass):
    """Something that drags images of other classes into a class when it is put on them."""

    # The channels that pass the cue on, the strongest first.
    channels: list[Channel]
    # How often it was put on images of other classes, and the share of those that became the class.
    pasted: int
    dragged: float
    interval: Interval
    # The share that the strongest control dragged. A patch's controls are other parts of the same
    # images, and the same part of other images. A look's control is the look, given and taken away.
    control: float
    # How many images of the class were examined, and how many of those carry the cue.
    examined: int
    carriers: int


class PatchShortcut(ProvenCue):
    """A patch that drags other images into a class when it is pasted on them."""

    kind: Literal["patch"] = "patch"
    # The patch's place, in fractions of the input. If it moves, that is its place in the first example.
    box: Box
    moves: bool
    examples: list[PatchExample]
    # How many of the carriers keep the class when the patch is covered.
    kept_when_covered: int


class StoredCondition(Schema):
    """A condition of `weaklink stress`."""

    name: str
    strength: float | None


class Recolouring(Schema):
    """A change of each colour channel's levels, which run from 0 to 255: gain * level + offset."""

    gains: list[float]
    offsets: list[float]


class LookSign(Schema):
    """An image has a look if a measure of it, such as its brightness, lies beyond a threshold."""

    measure: str
    side: Literal["above", "below"]
    threshold: float

    def holds(self, values: Array) -> Array:
        return values >= self.threshold if self.side == "above" else values <= self.threshold


class Removal(Schema):
    """What becomes of a class's own images when their look is taken away."""

    # What was done to them, as in "brightened" or "sharpened".
    treatment: str
    # How many were tried, and the shares that the model puts in the class with the look and without.
    images: int
    before: float
    after: float
    # Other images were given the look and then the treatment. This share of them is right.
    control: float
    # How far the treatment went. Its unit depends on the kind of look.
    amount: float


class LookShortcut(ProvenCue):
    """A look that a class's images share, and by which the model knows the class."""

    kind: LookKind
    box: None = None
    moves: Literal[False] = False
    # The look as an adjective, as in "dark", "bluish" or "JPEG-compressed".
    adjective: str
    examples: list[LookExample]
    # This holds the condition that gives the look to other images. If there is a recolouring, that
    # gives it, and the condition is only the nearest. None is near to a green or a purple cast.
    conditions: list[StoredCondition]
    recolouring: Recolouring | None
    sign: LookSign
    removal: Removal


Shortcut = PatchShortcut | LookShortcut


class UnprovenLook(OfClass):
    """A look that stands out in the data, and on which the model was not shown to rely."""

    kind: LookKind
    adjective: str
    # The share of other images that it turned into the class.
    dragged: float


class LookCoverage(Schema):
    """How much was searched for looks."""

    # The kinds of look that these inputs can have, and how many images were measured for them.
    kinds: list[LookKind]
    images: int
    # The indices of the classes that had enough images, and whose looks there was time to try.
    searched_classes: list[int]
    # The looks that a class's images share, but that were not proven to be shortcuts.
    unproven: list[UnprovenLook]


class ShortcutCoverage(Schema):
    """How much was searched. A search can prove a shortcut, but cannot show that there is none."""

    # How many of the classes that have images were searched for a patch, and on how many images
    # each at most.
    searched: int
    classes: int
    images: int
    # The indices of the classes that were searched for a patch.
    searched_classes: list[int]
    # This is null if looks were not sought, as with arrays that are not known to be pixels.
    looks: LookCoverage | None

    def covers(self, shortcut: Shortcut, index: int) -> bool:
        """Say whether the class of this index was searched for a shortcut of that one's kind."""
        if shortcut.kind == "patch":
            return index in self.searched_classes
        if self.looks is None:
            return False
        return shortcut.kind in self.looks.kinds and index in self.looks.searched_classes
