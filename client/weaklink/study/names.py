"""The user's names for concepts: a line each, with the concept's id and then its name."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from weaklink.data.text import SEPARATORS, read_rows, read_text
from weaklink.errors import InputError
from weaklink.record.concepts import Concept

ID = re.compile(r"[\w.\-]+/\d+")
# It also reads flat TOML, YAML and indented JSON.
LINE = re.compile(rf"""["']?({ID.pattern})["']?(?:\s*[:=]\s*|\s+)(["']?)(.*?)\2,?""")
Names = str | Path | Mapping[str, str] | None


def read_names(names: Names) -> dict[str, str]:
    if not isinstance(names, str | Path):
        return dict(names or {})
    text = read_text(Path(names))
    found = dict[str, str]()
    lines = [(number, line.strip(" \t{}")) for number, line in enumerate(text.splitlines(), 1)]
    typed = [
        (
            n,
            [m[1], "" if m.group(2, 3) == ("", "null") else m[3]]
            if (m := LINE.fullmatch(x))
            else [x],
        )
        for n, x in lines
        if x and x[0] != "#"
    ]
    # Or the file is a table. The right reading has most rows with an id in a cell beside another.
    readings = [*(read_rows(text, separator) for separator in SEPARATORS), typed]
    for number, row in max(
        readings, key=lambda rows: sum(len(x) > 1 and any(map(ID.fullmatch, x)) for _, x in rows)
    ):
        key = next((cell for cell in row if ID.fullmatch(cell)), None)
        # Lines before the first name are a title or a header.
        if (key is None and (found or ID.search(" ".join(row)))) or (
            key and key.casefold() in found
        ):
            raise InputError(
                f"Line {number} of {names} does not name one new concept. Write it as relu2/1: stripes"
            )
        if key:
            at = row.index(key)
            found[key.casefold()] = next(filter(None, row[at + 1 : at + 2] + row[:at][-1:]), "")
    if not any(found.values()):
        raise InputError(f"{names} names no concept. Write a line for each, as in relu2/1: stripes")
    return found


def named(concepts: Sequence[Concept], names: Mapping[str, str]) -> list[Concept]:
    """An empty name removes the one before."""
    known = {x.id.casefold(): x.id for x in concepts}
    wanted = {k.casefold(): v for k, v in names.items()}
    for key in wanted.keys() - known.keys():
        hint = "".join(
            f" Did you mean {known[x]}?" for x in difflib.get_close_matches(key, known, 1)
        )
        raise InputError(f"There is no concept {key!r}.{hint} The report shows their ids.")
    return [
        x.model_copy(update={"name": wanted.get(x.id.casefold(), x.name) or None}) for x in concepts
    ]
