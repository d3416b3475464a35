"""Write a mapping from values to classes as --mask-values takes it."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence

from weaklink.data.masks.value_map import VOID_WORDS
from weaklink.data.masks.values import COLOUR, spelled
from weaklink.data.text import folded
from weaklink.decisions import NOTHING

UNKNOWN = "?"
MOST_ENTRIES = 256
PLAIN_NAME = re.compile(r"[^\W\d][\w -]*")


def entries(
    values: Sequence[int], classes: Sequence[int | None], names: Sequence[str]
) -> list[str]:
    """Such as ["0=road", "1-6=void"]. A class of None is left for the user to fill in."""
    targets = _targets(names)

    def run_of(place: int) -> tuple[int | None, int]:
        """Numbers that follow one another, and have one class, share an entry."""
        is_alone = classes[place] is None or not 0 <= values[place] < COLOUR
        return classes[place], -COLOUR - place if is_alone else values[place] - place

    found = []
    for (own_class, _), places in itertools.groupby(range(len(values)), run_of):
        first, *rest = (values[place] for place in places)
        key = f"{first}-{rest[-1]}" if rest else spelled(first)
        found.append(f"{key}={targets[own_class]}")
    return found


def as_option(values: Sequence[int], classes: Sequence[int | None], names: Sequence[str]) -> str:
    found = entries(values, classes, names)
    if len(found) > MOST_ENTRIES:
        found = [*found[:MOST_ENTRIES], f"other={UNKNOWN}"]
    # No entry holds a quote: a class whose name does is given by its index.
    return f"--mask-values '{','.join(found)}'"


def _targets(names: Sequence[str]) -> dict[int | None, str]:
    """A class's name if that is plain and its alone, or else its index."""
    uses = Counter(map(folded, names))
    void = next((word for word in VOID_WORDS if word not in uses), VOID_WORDS[-1])
    targets: dict[int | None, str] = {NOTHING: void, None: UNKNOWN}
    for index, name in enumerate(names):
        if PLAIN_NAME.fullmatch(name) and uses[folded(name)] == 1:
            targets[index] = name
        else:
            # A name wins over an index, and another class may be named 5. Then 05 is the index.
            targets[index] = f"0{index}" if str(index) in uses else str(index)
    return targets
