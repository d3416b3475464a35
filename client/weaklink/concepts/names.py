"""The user's names for concepts: a line each, with the concept's id and then its name.

A table, or a mapping in JSON, TOML or YAML, serves as well.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from weaklink.concepts.schema import Concept
from weaklink.data.text import SEPARATORS, parse_structured, read_rows, read_text, unquoted
from weaklink.errors import InputError
from weaklink.wording import did_you_mean

ID = re.compile(r"[\w.\-]+/\d+")
EXAMPLE = "relu2/1: stripes"
Names = str | Path | Mapping[str, str] | None
# A row is a line's number and its cells.
Row = tuple[int, list[str]]


def read_names(names: Names) -> dict[str, str]:
    """Read names by concept id, from a file or a mapping."""
    if not isinstance(names, str | Path):
        return dict(names or {})
    path = Path(names)
    text = read_text(path)
    structured = parse_structured(text, path)
    by_id = _from_rows(_rows(text), path) if structured is None else _from_mapping(structured, path)
    if not any(by_id.values()):
        raise InputError(f"{path} names no concept. Write a line for each, as in {EXAMPLE}")
    return by_id


def _from_mapping(mapping: object, path: Path) -> dict[str, str]:
    # It may lie within one table, such as [names].
    if isinstance(mapping, dict) and len(mapping) == 1:
        (inner,) = mapping.values()
        mapping = inner if isinstance(inner, dict) else mapping
    if not isinstance(mapping, dict) or any(isinstance(x, dict | list) for x in mapping.values()):
        raise InputError(
            f"{path} does not map ids to names. Write a line for each, as in {EXAMPLE}"
        )
    return {
        str(key).strip().casefold(): "" if name is None else str(name).strip()
        for key, name in mapping.items()
    }


def _rows(text: str) -> list[Row]:
    """Split the text as a table or as typed lines, whichever puts more ids in a cell beside another."""

    def rows_with_a_name(rows: list[Row]) -> int:
        return sum(len(cells) > 1 and any(map(ID.fullmatch, cells)) for _, cells in rows)

    lines = enumerate(map(str.strip, text.splitlines()), 1)
    typed = [(number, _cells(line)) for number, line in lines if line and line[0] != "#"]
    tables = [read_rows(text, separator) for separator in SEPARATORS]
    return max([*tables, typed], key=rows_with_a_name)


def _cells(line: str) -> list[str]:
    """Split a typed line after its id, which ends at a colon, an equals sign or a space."""
    return [unquoted(cell) for cell in re.split(r"\s*[:=]\s*|\s+", line, maxsplit=1)]


def _from_rows(rows: list[Row], path: Path) -> dict[str, str]:
    by_id: dict[str, str] = {}
    for line, cells in rows:
        key = next((cell for cell in cells if ID.fullmatch(cell)), None)
        if key is None and not by_id and not ID.search(" ".join(cells)):
            continue  # A title or a header.
        if key is None or key.casefold() in by_id:
            raise InputError(
                f"Line {line} of {path} does not name one new concept. Write it as {EXAMPLE}"
            )
        place = cells.index(key)
        beside = cells[place + 1 : place + 2] + cells[:place][-1:]
        by_id[key.casefold()] = next(filter(None, beside), "")
    return by_id


def named(concepts: Sequence[Concept], names: Mapping[str, str]) -> list[Concept]:
    """Give the concepts these names, by id. An empty name removes the one that a concept had."""
    known = {concept.id.casefold() for concept in concepts}
    wanted = {key.casefold(): name for key, name in names.items()}
    if unknown := wanted.keys() - known:
        key = min(unknown)
        hint = did_you_mean(key, [concept.id for concept in concepts])
        raise InputError(f"There is no concept {key!r}.{hint} The report shows their ids.")
    return [
        concept.model_copy(update={"name": wanted.get(concept.id.casefold(), concept.name) or None})
        for concept in concepts
    ]
