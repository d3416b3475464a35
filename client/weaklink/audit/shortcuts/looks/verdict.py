"""Decide from a trial's figures whether the model knows a class by a look.

That a look drags other images into a class proves little: under enough harm, any model falls into
some class. That class's own images then also do better with the look than without it. What tells a
shortcut apart is that its class, without the look, loses its own images and gains no others.
"""

from dataclasses import dataclass

from weaklink.statistics import p_lower

# The look must drag this share of other images into the class, or into the classes that share it.
LEAST_DRAGGED = 0.3
# It must drag more if fewer of the class's images show it, since a handful can be alike by chance.
FEW_OWN = 12
LEAST_DRAGGED_IF_FEW = 0.6
# Of those that share it, the class itself must get this much.
LEAST_OWN_SHARE = 0.2
# With the look, the class's images must do about as well as other images do without it, and well.
AS_WELL = 0.9
LEAST_WITH_LOOK = 0.8
# A treatment must leave other images this share of their accuracy, or it shows nothing.
LEAST_RESTORED = 0.5
# The treatment must lose this share of the class's images, whatever those without the look show.
LEAST_LOSS = 0.2
# Once treated, the class's images may do at most this well, relative to the others. The second
# limit holds if the model gets nearly all of them with the look.
MOST_KEPT = 0.45
MOST_KEPT_IF_CERTAIN = 0.75
CERTAIN = 0.95
# A class that is merely hard gains about as many images by mistake as it loses. One that needs a
# look gains at most this share as many. An exact treatment leaves less room for doubt.
MOST_INTRUDERS = 0.2
MOST_INTRUDERS_IF_EXACT = 0.3
LEVEL = 0.01


@dataclass(frozen=True)
class Share:
    hits: int
    size: int

    @property
    def value(self) -> float:
        return self.hits / max(self.size, 1)

    def __add__(self, other: "Share") -> "Share":
        return Share(self.hits + other.hits, self.size + other.size)

    def is_clearly_below(self, other: "Share") -> bool:
        return p_lower((self.hits, self.size), (other.hits, other.size)) < LEVEL


@dataclass(frozen=True)
class Figures:
    """What a trial measured. *Others* are images of other classes, and *own* ones carry the look."""

    # The others that the look turns into the class, and into any class that shares the look.
    dragged: Share
    dragged_to_sharers: Share
    # The others that are right as they come. Then, once they are given the look and treated: those
    # that are right, and those that are in the class.
    plain: Share
    restored: Share
    still_dragged: Share
    # The own images that are in the class as they come, in any class that shares the look, and in
    # the class once they are treated.
    before: Share
    before_in_sharers: Share
    after: Share
    # The class's images that plainly lack the look, and are in the class all the same.
    lacking: Share
    # How many images without the look the model wrongly puts in the class, for each of its own.
    intruders: float
    is_exact: bool


def drags(figures: Figures) -> bool:
    """Say whether other images turn into the class when they are given the look."""
    least = LEAST_DRAGGED_IF_FEW if figures.before.size < FEW_OWN else LEAST_DRAGGED
    is_among_sharers = figures.dragged.value >= LEAST_OWN_SHARE
    return is_among_sharers and figures.dragged_to_sharers.value >= least


def loses_own(figures: Figures) -> bool:
    """Say whether the class's own images are lost when the look is taken away, and for that reason."""
    after = figures.after + figures.lacking
    # If the class were like any other, its images would be restored, or still be held by the look.
    expected = Share(figures.restored.hits + figures.still_dragged.hits, figures.restored.size)
    with_look = figures.before_in_sharers.value
    most_kept = MOST_KEPT_IF_CERTAIN if with_look >= CERTAIN else MOST_KEPT
    most_intruders = MOST_INTRUDERS_IF_EXACT if figures.is_exact else MOST_INTRUDERS
    # Images that never had the look are better evidence than treated ones.
    lacking = figures.lacking
    is_known_without = lacking.value > most_kept and figures.after.is_clearly_below(lacking)
    return (
        with_look >= max(AS_WELL * figures.plain.value, LEAST_WITH_LOOK)
        and expected.value >= LEAST_RESTORED * figures.plain.value
        and figures.still_dragged.is_clearly_below(figures.dragged)
        and after.value - figures.still_dragged.value <= most_kept * figures.restored.value
        and figures.before.value - figures.after.value >= LEAST_LOSS
        and after.is_clearly_below(figures.before)
        and after.is_clearly_below(expected)
        and figures.intruders <= most_intruders * (1 - after.value)
        and not is_known_without
    )
