"""The user's names for concepts: a line each, with the concept's id and then its name."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from weaklink.data.text import read_text
from weaklink.errors import InputError
from weaklink.record.concepts import Concept

# It also reads the rows of a CSV file, and flat TOML, YAML or indented JSON.
LINE = re.compile(r"""["']?([\w.\-]+/\d+)["']?(?:\s*[:=,;|\t]\s*|\s+|$)(.*)""")
Names = str | Path | Mapping[str, str] | None


def read_names(names: Names) -> dict[str, str]:
    if not isinstance(names, str | Path):
        return dict(names or {})
    found: dict[str, str] = {}
    for number, line in enumerate(read_text(Path(names)).splitlines(), 1):
        if (line := line.strip(" \t,;|{}")) and not line.startswith("#"):
            match = LINE.fullmatch(line)
            # Lines before the first name are a title or a header.
            if (not match and (found or re.search(r"/\d", line))) or (
                match and match[1].casefold() in found
            ):
                raise InputError(
                    f"Line {number} of {names} is {line!r}. Name each concept once, as in relu2/1: stripes"
                )
            if match:
                quoted = re.fullmatch(r"""(["'])(.*)\1""", match[2].strip())
                found[match[1].casefold()] = (
                    quoted[2].replace('""', '"') if quoted else match[2]
                ).strip()
    if not found:
        raise InputError(f"{names} names no concept. Write a line for each, as in relu2/1: stripes")
    return found


def named(concepts: Sequence[Concept], names: Mapping[str, str]) -> list[Concept]:
    """An empty name removes the one before."""
    known, wanted = (
        {x.id.casefold(): x.id for x in concepts},
        {k.casefold(): v for k, v in names.items()},
    )
    for key in wanted.keys() - known.keys():
        hint = "".join(
            f" Did you mean {known[x]}?" for x in difflib.get_close_matches(key, known, 1)
        )
        raise InputError(f"There is no concept {key!r}.{hint} The report shows their ids.")
    return [
        x.model_copy(update={"name": wanted.get(x.id.casefold(), x.name) or None}) for x in concepts
    ]
