"""Read the small text files that people type, or save from a spreadsheet."""

import csv
import io
import json
import re
import tomllib
import unicodedata
from pathlib import Path

import yaml

from weaklink.errors import InputError

SEPARATORS = ",;\t|"
YAML_SUFFIXES = (".yaml", ".yml")
STRUCTURED_SUFFIXES = (".toml", *YAML_SUFFIXES)


def read_text(path: Path) -> str:
    """Read a file of UTF-8, UTF-16 or UTF-32 text, with or without a byte order mark."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def read_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Split a table into line numbers and trimmed cells, without empty rows, comments or fences."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith(("# ", "```"))]


def parse_structured(text: str, path: Path) -> object:
    """Parse TOML or YAML, by the file's suffix, or else JSON. Any other text gives None.

    YAML's values all stay text, so that a class called "no" or "007" keeps its name.
    """
    try:
        if path.suffix.lower() in YAML_SUFFIXES:
            return yaml.load(text, _TextLoader)
        if path.suffix.lower() == ".toml":
            return tomllib.loads(text)
        return json.loads(text) if text.lstrip().startswith("{") else None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} cannot be parsed: {cause}. Mend it.") from None


class _TextLoader(yaml.SafeLoader):
    """This YAML loader leaves every plain value as text, except null."""


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(null|~|)$"), None)


def unquoted(text: str) -> str:
    """Remove the quotes around a text, and a comma after them."""
    match = re.fullmatch(r"([\"'])([^\"]*)\1,?", text)
    return match[2] if match else text


def folded(name: str) -> str:
    """Strip a name of its case, its spacing, and its choice of space, hyphen or underscore."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", " ", name.strip())


def whole_number(text: str) -> int | None:
    """Read a whole number, also as spreadsheets (3.0) and NumPy (3.0e+00) write it, or give None."""
    if not re.fullmatch(r"\d{1,9}([.,]0*)?|\d(\.\d+)?[eE]\+0?\d", text.strip()):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None
