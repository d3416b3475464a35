"""A condition is a kind of change at one strength. Users write it as `blur=2`."""

import difflib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions.catalogue import KINDS, Kind, Scale
from weaklink.conditions.pixels import stored_like
from weaklink.errors import InputError
from weaklink.subject.prepared import Prepared

OTHER_SPELLINGS = {"gray": "grey", "jpg": "jpeg", "no_normalization": "no_normalisation"}


@dataclass(frozen=True)
class Condition:
    name: str
    # It is None if the kind has no strengths. As a user's choice, None means all the usual ones.
    strength: float | None = None

    def __str__(self) -> str:
        return self.name if self.strength is None else f"{self.name}={self.strength:g}"

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def words(self) -> str:
        """A noun phrase for it, such as "a 2-pixel blur"."""
        if self.strength is None:
            return self.kind.title
        percent = f"{100 * self.strength:g}%"
        return self.kind.phrase.format(number=f"{self.strength:g}", percent=percent)

    @property
    def severity(self) -> float:
        """A number that orders the conditions of one kind, from the mildest."""
        scale = self.kind.scale
        return 0.0 if scale is None or self.strength is None else abs(self.strength - scale.neutral)

    def apply(self, levels: Array, generators: Sequence[np.random.Generator] = ()) -> Array:
        """Changes levels, [images, *size, channels]. A random kind needs a generator for each image."""
        kind = self.kind
        if kind.change is None:
            return levels
        strength = [] if self.strength is None else [self.strength]
        randomness = [generators] if kind.is_random else []
        return stored_like(kind.change(levels, *strength, *randomness), levels)


def parse_condition(text: str) -> Condition:
    """Reads NAME or NAME=STRENGTH. It needs no data, so a mistake is found before any work."""
    typed_name, equals, typed_strength = text.partition("=")
    name = typed_name.strip().lower().replace("-", "_")
    name = OTHER_SPELLINGS.get(name, name)
    if name not in KINDS:
        close = difflib.get_close_matches(name, KINDS, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(
            f"There is no condition {typed_name.strip()!r}.{hint} Choose from {', '.join(KINDS)}."
        )
    if not equals:
        return Condition(name)
    scale = KINDS[name].scale
    if scale is None:
        raise InputError(f"The condition {name} has no strength. Write just {name}.")
    return Condition(name, _parsed_strength(name, scale, typed_strength))


def _parsed_strength(name: str, scale: Scale, text: str) -> float:
    try:
        strength = float(text)
    except ValueError:
        strength = math.nan
    low, high = scale.limits
    if not low <= strength <= high or (scale.is_whole and not strength.is_integer()):
        number = "a whole number" if scale.is_whole else "a number"
        raise InputError(
            f"The strength of {name} is {scale.meaning}: {number} from {low:g} to {high:g}, and "
            f"not {text.strip()!r}. Write it as {Condition(name, scale.usual[1])}."
        )
    return strength


def parse_conditions(texts: Iterable[str], data: Prepared) -> list[Condition]:
    """Reads a user's conditions, each once. A name alone stands for all of its usual strengths."""
    conditions: list[Condition] = []
    for chosen in map(parse_condition, texts):
        if reason := chosen.kind.why_not(data):
            raise InputError(
                f"The condition {chosen.name} does not apply, since {reason}. Leave it out."
            )
        conditions += usual_conditions(chosen.kind, data) if chosen.strength is None else [chosen]
    return list(dict.fromkeys(conditions))


def usual_conditions(kind: Kind, data: Prepared) -> list[Condition]:
    """Lists a kind at each of its usual strengths, the mildest first."""
    at_strengths = [Condition(kind.name, strength) for strength in kind.strengths(data)]
    return at_strengths or [Condition(kind.name)]
