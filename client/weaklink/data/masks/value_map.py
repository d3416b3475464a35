"""Read --mask-values: the class that each value or colour of the masks stands for."""

import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weaklink.data.masks.values import COLOUR, OTHER, TRANSPARENT, colour_value
from weaklink.data.text import (
    SEPARATORS,
    STRUCTURED_SUFFIXES,
    folded,
    parse_structured,
    read_rows,
    read_text,
    whole_number,
)
from weaklink.errors import InputError

# A target is a class's name or index, or a word for void.
Target = str | int
VOID_WORDS = ("void", "ignore", "ignore label", "255", "-1")
EXAMPLE = "'1=foreground,2=background,3=void'"
MOST_IN_RANGE = 1 << 16

NUMBER = r"-?\d{1,8}(?:\.0+)?"
RGB = r"(?:rgb)?[(\[]?\s*\d{1,3}(?:[\s,;|]+\d{1,3}){2}\s*[)\]]?"
HEX = r"#[0-9a-f]{6}"
RANGE = r"\d{1,8}\s*(?:-|\.\.)\s*\d{1,8}"
KEY = rf"(?:{RGB}|{HEX}|{RANGE}|{NUMBER}|others?|transparent)"
ARROW = r"\s*(?:=>?|:|->)\s*"
GAP = rf"(?:{ARROW}|\s+-\s+|[\s,;|]+)"
# A line may have several entries. Each ends where the next begins.
ENTRY = rf"({KEY}){ARROW}([^=]+?)(?:[\s,;]+(?={KEY}{ARROW})|[\s,;]*$)"
# A table's columns have headers like these, the likeliest first.
VALUE_HEADERS = (r"((mask|pixel|gr[ae]y) ?)?values?", r"(label ?)?id", r"colou?r|rgb|hex")
CLASS_HEADERS = (r"train ?id", r"class( ?(id|index))?", r"(class ?|label ?)?name|label")
# A larger file, such as a data.yaml, holds the mapping under this key.
NESTING_KEY = "label_mapping"


@dataclass(frozen=True)
class ValueMap:
    """A value map says what each value of the masks stands for."""

    # The keys are values. OTHER stands for all that are not listed.
    targets: Mapping[int, Target]
    # Messages name this option as the source of the map.
    option: str = "--mask-values"
    # If a key was written as a colour, a palette's colours are meant, and not its indices.
    has_colours: bool = False

    def target(self, value: int) -> Target | None:
        return self.targets.get(value, self.targets.get(OTHER))


BINARY = ValueMap({0: 0, TRANSPARENT: 0, OTHER: 1}, "--binary-masks")


def is_void(target: Target) -> bool:
    return folded(str(target)) in VOID_WORDS


def read_value_map(given: object) -> ValueMap:
    """Read --mask-values from a mapping, from a file, or from the entries themselves as text."""
    if isinstance(given, Mapping):
        return _value_map("--mask-values", _mapping_entries(given))
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"--mask-values takes a mapping, a file, or text such as {EXAMPLE}.")
    # Path.is_file raises an error for a list that is longer than a file's name may be.
    if os.path.isfile(given):  # noqa: PTH113
        return _value_map(f"--mask-values {given}", _file_entries(Path(given)))
    if entries := _inline_entries(str(given).strip().strip("'\"")):
        return _value_map("--mask-values", entries)
    raise InputError(
        f"--mask-values {str(given)!r} is neither a file nor a list such as {EXAMPLE}."
    )


def _value_map(origin: str, entries: Iterable[tuple[str, Target]]) -> ValueMap:
    targets: dict[int, Target] = {}
    has_colours = False
    try:
        for key, target in entries:
            has_colours |= _matches(f"{RGB}|{HEX}", key)
            if target in ("", "?"):
                raise ValueError(f"{key} has no class. Give it a class's name or index, or void")
            for value in _values(key):
                if targets.setdefault(value, target) != target:
                    raise ValueError(f"{key} is both {targets[value]!r} and {target!r}. Keep one")
    except ValueError as error:
        raise InputError(f"In {origin}, {error}.") from None
    if not targets:
        raise InputError(f"{origin} maps no value. Give each a line, such as 1=foreground.")
    return ValueMap(targets, has_colours=has_colours)


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.IGNORECASE) is not None


def _values(key: str) -> Sequence[int]:
    """List the values that a key stands for."""
    if _matches(NUMBER, key) and abs(float(key)) < COLOUR:
        return [int(float(key))]
    if _matches("others?", key):
        return [OTHER]
    if _matches("transparent", key):
        return [TRANSPARENT]
    if _matches(HEX, key):
        return [colour_value(bytes.fromhex(key[1:]))]
    parts = [int(part) for part in re.findall(r"\d+", key)]
    if _matches(RGB, key) and max(parts) <= 255:
        return [colour_value(parts)]
    if _matches(RANGE, key) and 0 <= parts[1] - parts[0] < MOST_IN_RANGE:
        return range(parts[0], parts[1] + 1)
    raise ValueError(f"{key!r} is no value. Write a number, a range such as 1-9, or #rrggbb")


def _text(item: Any) -> str:
    """Write a key or a target as it would be typed."""
    if item is None:
        return VOID_WORDS[0]
    if isinstance(item, range) and item.step == 1:
        return f"{item.start}-{item.stop - 1}"
    if isinstance(item, list | tuple | np.ndarray):
        return ",".join(map(str, item))
    text = str(item).strip().strip("'\"")
    # A spreadsheet may write 3 as 3.0. Plain digits stay, since 05 may be meant as an index.
    number = None if text.isdecimal() else whole_number(text)
    return text if number is None else str(number)


def _mapping_entries(mapping: Mapping[Any, Any]) -> Iterator[tuple[str, Target]]:
    """Read a mapping from values to classes, or from the classes' names to their values."""
    for key, item in mapping.items():
        if not _matches(KEY, _text(key)) and _matches(KEY, _text(item)):
            yield _text(item), _text(key)
        else:
            yield _text(key), int(item) if isinstance(item, numbers.Integral) else _text(item)


def _inline_entries(text: str) -> list[tuple[str, Target]]:
    """Read entries such as `1=road,2=sky`. There are none unless all of the text is entries."""
    matches = list(re.finditer(ENTRY, text, re.IGNORECASE))
    is_whole = "".join(entry[0] for entry in matches) == text
    return [(entry[1].strip(), _text(entry[2])) for entry in matches] if is_whole else []


def _file_entries(path: Path) -> Iterable[tuple[str, Target]]:
    text = read_text(path)
    structured = parse_structured(text, path)
    if isinstance(structured, dict):
        nested = structured.get(NESTING_KEY)
        return _mapping_entries(nested if isinstance(nested, dict) else structured)
    if path.suffix.lower() in (".json", *STRUCTURED_SUFFIXES):
        raise InputError(
            f"--mask-values {path} must hold a mapping from values to classes, and nothing else."
        )
    return _table_entries(text) or _line_entries(text)


def _table_entries(text: str) -> list[tuple[str, Target]]:
    """Read a table. It gives nothing unless a header names a column of values and one of classes."""
    for separator in SEPARATORS:
        rows = [row for _, row in read_rows(text, separator)]
        for start, row in enumerate(rows):
            header = [folded(cell) for cell in row]
            values = _colour_columns(header) or _first_column(header, VALUE_HEADERS)
            classes = _first_column(header, CLASS_HEADERS)
            if values and classes:
                body = [other for other in rows[start + 1 :] if other != row]
                return [(_cells(other, values), _cells(other, classes)) for other in body]
    return []


def _colour_columns(header: list[str]) -> list[int]:
    for names in (("r", "g", "b"), ("red", "green", "blue")):
        if set(names) <= set(header):
            return [header.index(name) for name in names]
    return []


def _first_column(header: list[str], patterns: Sequence[str]) -> list[int]:
    named = [i for pattern in patterns for i, name in enumerate(header) if _matches(pattern, name)]
    return named[:1]


def _cells(row: list[str], columns: list[int]) -> str:
    return ",".join(_text(row[column]) for column in columns if column < len(row))


def _line_entries(text: str) -> Iterator[tuple[str, Target]]:
    """Read entries line by line. Lines before the first entry are a title or a header."""
    has_begun = False
    for number, line in enumerate(text.splitlines(), start=1):
        uncommented = re.sub(rf"(?i)(^|\s)(?!{HEX}\b)#.*|^```.*|^\s*[-*]\s+", "", line)
        bare = uncommented.replace('"', "").strip().strip(f"{SEPARATORS}: ")
        if entries := _inline_entries(bare) or _pair(bare):
            has_begun = True
            yield from entries
        elif bare and has_begun:
            raise ValueError(f"line {number} ({bare!r}) is not a value and its class, as in 1=road")


def _pair(line: str) -> list[tuple[str, Target]]:
    """Read a line that has a value and then its class, or a class's name and then its value."""
    if pair := re.fullmatch(rf"({KEY}){GAP}(\S.*)", line, re.IGNORECASE):
        return [(pair[1].strip(), _text(pair[2]))]
    if pair := re.fullmatch(rf"([^\W\d].*?){GAP}({KEY})", line, re.IGNORECASE):
        return [(pair[2].strip(), _text(pair[1]))]
    return []
