"""Write a mapping from values to classes as --mask-values takes it."""

import itertools
import re
from collections.abc import Sequence

from weaklink.data.labels.lookup import class_references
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
    """Write entries such as ["0=road", "1-6=void"]. A class of None is left for the user."""
    targets = _targets(names)

    def run_of(place: int) -> tuple[int | None, int]:
        # Numbers that follow one another, and have one class, share an entry.
        is_alone = classes[place] is None or not 0 <= values[place] < COLOUR
        return classes[place], -COLOUR - place if is_alone else values[place] - place

    texts = []
    for (index, _), places in itertools.groupby(range(len(values)), run_of):
        first, *rest = (values[place] for place in places)
        key = f"{first}-{rest[-1]}" if rest else spelled(first)
        texts.append(f"{key}={targets[index]}")
    return texts


def as_option(values: Sequence[int], classes: Sequence[int | None], names: Sequence[str]) -> str:
    """Write the whole option, ready to be pasted into a shell."""
    texts = entries(values, classes, names)
    if len(texts) > MOST_ENTRIES:
        texts = [*texts[:MOST_ENTRIES], f"other={UNKNOWN}"]
    # No entry holds a quote: a class whose name does is given by its index.
    return f"--mask-values '{','.join(texts)}'"


def _targets(names: Sequence[str]) -> dict[int | None, str]:
    """Say how to write each class, and void, and a class that is not known."""
    taken = set(map(folded, names))
    void = next((word for word in VOID_WORDS if word not in taken), VOID_WORDS[-1])
    references = class_references(names, PLAIN_NAME, folded)
    return {NOTHING: void, None: UNKNOWN, **dict(enumerate(references))}
