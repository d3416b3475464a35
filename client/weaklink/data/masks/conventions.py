"""List the usual ways in which a mask's values stand for a model's classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from weaklink.data.masks.values import OTHER, TRANSPARENT, WHITE, colour_value, is_colour
from weaklink.decisions import NOTHING

# The largest values of 8 bits and of 16 mark pixels as void, unless they are classes.
VOID_VALUES = (255, 65535)


def _voc_colour(index: int) -> int:
    """Deal an index's bits out to red, green and blue, from their highest bit down."""
    return colour_value(
        sum((index >> (3 * bit + band) & 1) << (7 - bit) for bit in range(3)) for band in range(3)
    )


# This maps a colour to its index in PASCAL VOC's palette, which labelme and other tools use too.
VOC_COLOURS = {_voc_colour(index): index for index in range(256)}
# Many sets of street scenes use Cityscapes' labels. It has 34 ids, and models are
# trained on these 19, in this order: (id, colour).
CITYSCAPES_ID_COUNT = 34
CITYSCAPES_CLASSES = (
    (7, (128, 64, 128)), (8, (244, 35, 232)), (11, (70, 70, 70)), (12, (102, 102, 156)),
    (13, (190, 153, 153)), (17, (153, 153, 153)), (19, (250, 170, 30)), (20, (220, 220, 0)),
    (21, (107, 142, 35)), (22, (152, 251, 152)), (23, (70, 130, 180)), (24, (220, 20, 60)),
    (25, (255, 0, 0)), (26, (0, 0, 142)), (27, (0, 0, 70)), (28, (0, 60, 100)),
    (31, (0, 80, 100)), (32, (0, 0, 230)), (33, (119, 11, 32)),
)  # fmt: skip
CITYSCAPES_VOID_COLOURS = (
    (0, 0, 0), (111, 74, 0), (81, 0, 81), (250, 170, 160), (230, 150, 140), (180, 165, 180),
    (150, 100, 100), (150, 120, 90), (0, 0, 90), (0, 0, 110),
)  # fmt: skip
CITYSCAPES_IDS = dict.fromkeys(range(-1, CITYSCAPES_ID_COUNT), NOTHING) | {
    label_id: index for index, (label_id, _) in enumerate(CITYSCAPES_CLASSES)
}
CITYSCAPES_COLOURS = dict.fromkeys(map(colour_value, CITYSCAPES_VOID_COLOURS), NOTHING) | {
    colour_value(rgb): index for index, (_, rgb) in enumerate(CITYSCAPES_CLASSES)
}
USUAL_COLOURS = frozenset({WHITE, *list(VOC_COLOURS)[:32], _voc_colour(255), *CITYSCAPES_COLOURS})


@dataclass(frozen=True)
class Convention:
    """A convention is one way to give each of the masks' values a class."""

    # This completes the line "Classes: ...".
    description: str
    # Each of the masks' values has its class, or NOTHING if it is void.
    classes: tuple[int, ...]
    # A plain convention is what a mask means when nothing says otherwise. Any other needs proof.
    is_plain: bool = False


def conventions(values: Sequence[int], colours: Mapping[int, int], count: int) -> list[Convention]:
    """List the conventions that give each value one of `count` classes or void, likeliest first.

    One that gives all values the same class is left out. `colours` has each value's colour, if the
    values index a palette.
    """
    distinct: dict[tuple[int, ...], Convention] = {}
    for way in _candidates(values, colours, count):
        if max(way.classes) < count and has_several_classes(way.classes):
            distinct.setdefault(way.classes, way)
    return list(distinct.values())


def has_several_classes(classes: Sequence[int]) -> bool:
    return len(set(classes) - {NOTHING}) > 1


def as_indices(values: Sequence[int], count: int, first: int = 0) -> tuple[int, ...]:
    """Take each value for a class, counted from `first`. A class may be beyond the model's."""

    def index(value: int) -> int:
        is_void = value == TRANSPARENT or (value in VOID_VALUES and value - first >= count)
        return NOTHING if is_void else max(value - first, NOTHING)

    return tuple(map(index, values))


def _candidates(
    values: Sequence[int], colours: Mapping[int, int], count: int
) -> Iterator[Convention]:
    if OTHER in values:
        return
    indices = as_indices(values, count)
    yield Convention("the masks' values are output indices", indices, TRANSPARENT not in values)
    if len(values) == count == 2 and values[0] == 0:
        yield Convention("0 is the background", (0, 1), is_plain=True)
    yield Convention("the masks count from 1, and 0 is void", as_indices(values, count, first=1))
    if count > 2:
        last_is_void = tuple(NOTHING if index == count else index for index in indices)
        yield Convention("the value after the last class is void", last_is_void)

    shown = [colours.get(value, value) for value in values]
    has_colours = any(map(is_colour, shown))
    if colours and not has_colours:
        yield Convention("the palette's grey levels are output indices", as_indices(shown, count))
    if len(values) == count and values[-1] <= max(VOID_VALUES):
        yield Convention("the masks' values, in rising order", tuple(range(count)))
    if len(values) == count + 1 and values[-1] in VOID_VALUES and count > 2:
        yield Convention("the masks' values, in rising order", (*range(count), NOTHING))
    if has_colours and set(shown) <= VOC_COLOURS.keys():
        voc_indices = [VOC_COLOURS[colour] for colour in shown]
        yield Convention("the masks have VOC's colours", as_indices(voc_indices, count))
    if has_colours and set(shown) <= CITYSCAPES_COLOURS.keys():
        classes = tuple(CITYSCAPES_COLOURS[colour] for colour in shown)
        yield Convention("the masks have Cityscapes' colours", classes)
    # Some models of street scenes have one more class, for all the rest.
    if count - len(CITYSCAPES_CLASSES) in (0, 1) and set(values) <= CITYSCAPES_IDS.keys():
        classes = tuple(CITYSCAPES_IDS[value] for value in values)
        yield Convention("the masks hold Cityscapes' label ids", classes)
