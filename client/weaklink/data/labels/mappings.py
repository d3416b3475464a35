"""Find the ways in which a data set's labels could map to the model's outputs."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from weaklink.data.labels.class_names import WORDNET_ID, ClassName, imagenet_names
from weaklink.data.text import folded, whole_number
from weaklink.errors import InputError
from weaklink.wording import listed


@dataclass(frozen=True)
class LabelMapping:
    """A mapping gives each of the data's labels the index of one of the model's outputs."""

    indices: dict[str, int]
    # Each output has a name.
    names: list[str]
    # This completes the line "Classes: ...".
    description: str
    guessed: bool


def mappings(
    labels: Sequence[str], count: int, given: list[ClassName], metadata: list[ClassName]
) -> list[LabelMapping]:
    """List every distinct mapping that the names allow, the most usual first."""
    imagenet = imagenet_names(count)
    known = given or metadata
    wordnet = all(WORDNET_ID.match(folded(label)) for label in labels)
    sources = [(known, "matched by name in " + ("--classes" if given else "the model's metadata"))]
    if wordnet or not known:
        sources.append((imagenet, "matched in ImageNet's own order"))
    for names, description in sources:
        if names and len(matched := _match(labels, names)) == len(labels):
            shown = [name.shown for name in known or names]
            for label, index in matched.items():
                if folded(label) == folded(names[index].whole_line):
                    shown[index] = names[index].whole_line
            return [LabelMapping(matched, shown, description, names is imagenet and not wordnet)]

    numbers = {label: n for label in labels if (n := whole_number(label)) is not None}
    if len(numbers) == len(labels):
        readings = _numeric(numbers, count)
    elif given:
        raise _unmatched(labels, given)
    else:
        readings = _folder_orders(labels, count)
        # Names that the metadata does know must keep their places.
        placed = _match(labels, metadata).items()
        readings = {description: x for description, x in readings.items() if placed <= x.items()}
        if metadata and not readings:
            raise _unmatched(labels, metadata)
    names = known or (imagenet if len(labels) < count else [])
    results: list[LabelMapping] = []
    for description, indices in readings.items():
        if all(indices != earlier.indices for earlier in results):
            shown = [name.shown for name in names] or names_from_labels(indices, count)
            results.append(LabelMapping(indices, shown, description, guessed=True))
    if not results:
        raise InputError(
            f"The data has {len(labels)} classes ({listed(labels)}) and the model has {count} "
            f"outputs, so nothing says which output is which. Pass --classes, a file that "
            "lists the model's class names in order."
        )
    return results


def names_from_labels(indices: dict[str, int], count: int) -> list[str]:
    """Name the outputs by the data's labels.

    An output with no label gets the number that its label would be, or else its index. Where labels
    count from 1, the name "2" must not be left to mean the output of index 2.
    """
    by_index = {index: label for label, index in indices.items()}
    others = [f"class {index}" for index in range(count)]
    if any(whole_number(label) != index for index, label in by_index.items()):
        width = min(map(len, indices)) if any(x.startswith("0") for x in indices) else 0
        for numbers in (list(range(1, count + 1)), sorted(range(count), key=str)):
            if all(whole_number(label) == numbers[index] for index, label in by_index.items()):
                others = [str(number).zfill(width) for number in numbers]
    return [by_index.get(index, others[index]) for index in range(count)]


def _match(labels: Sequence[str], names: list[ClassName]) -> dict[str, int]:
    """Match labels to names: by the very name, or else without case, or else by an alias."""
    exact, loose, aliased = (defaultdict[str, set[int]](set) for _ in range(3))
    for index, name in enumerate(names):
        exact[name.shown].add(index)
        loose[folded(name.shown)].add(index)
        for alias in filter(None, (*name.aliases, name.whole_line)):
            aliased[folded(alias)].add(index)
    matched = {}
    for label in labels:
        key = folded(label)
        wordnet = match[0] if (match := WORDNET_ID.match(key)) else key
        indices = exact[label] or loose[key] or aliased[key] or aliased[wordnet]
        if len(indices) > 1:
            raise InputError(
                f"The label {label!r} names more than one of the model's classes "
                f"({listed(sorted(indices))}). Give them distinct names in a --classes file."
            )
        if indices:
            matched[label] = min(indices)
    return matched


def _unmatched(labels: Sequence[str], names: list[ClassName]) -> InputError:
    def described(label: str) -> str:
        near = difflib.get_close_matches(label, [name.shown for name in names], n=1)
        return repr(label) + (f" (did you mean {near[0]!r}?)" if near else "")

    matched = _match(labels, names)
    return InputError(
        f"These labels are not among the model's class names: "
        f"{listed(described(label) for label in labels if label not in matched)}. The names are "
        f"{listed(repr(x.shown) for x in names)}. Rename the labels, or list them in --classes."
    )


def _numeric(numbers: dict[str, int], count: int) -> dict[str, dict[str, int]]:
    readings = {}
    if max(numbers.values()) < count:
        readings["the labels are output indices"] = numbers
    if len(numbers) == count:
        readings["in numeric order (1, 2, 10)"] = _ranked(list(numbers), numbers.__getitem__)
        readings["in text order (1, 10, 2)"] = _ranked(list(numbers), str)
    elif max(numbers.values()) < count:
        ranks = _ranked([str(index) for index in range(count)], str)
        readings["in text order (1, 10, 2)"] = {x: ranks[str(n)] for x, n in numbers.items()}
    if min(numbers.values()) > 0 and max(numbers.values()) <= count:
        readings["the labels count from 1"] = {label: n - 1 for label, n in numbers.items()}
    return readings


def _folder_orders(labels: Sequence[str], count: int) -> dict[str, dict[str, int]]:
    readings = {}
    if len(labels) == count:
        readings["in alphabetical order"] = _ranked(labels, str)
    if len(set(map(folded, labels))) == count:
        ranks = _ranked(list(set(map(folded, labels))), str)
        readings["in alphabetical order, ignoring case"] = {x: ranks[folded(x)] for x in labels}
    if len(labels) == count:
        readings["in the order of the numbers in their names"] = _ranked(labels, _natural)
        readings["in the data set's own order"] = {x: index for index, x in enumerate(labels)}
    return readings


def _natural(label: str) -> list[object]:
    return [int(x) if x.isdecimal() else x for x in re.split(r"(\d+)", folded(label))]


def _ranked(labels: Sequence[str], key: Callable[[str], Any]) -> dict[str, int]:
    return {label: index for index, label in enumerate(sorted(labels, key=key))}
