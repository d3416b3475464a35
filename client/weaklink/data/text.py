"""Small text files that people type or save from a spreadsheet."""

import csv
import io
import json
import re
import unicodedata
from pathlib import Path

from weaklink.errors import InputError

SEPARATORS = ",;\t|"


def read_text(path: Path) -> str:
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
    """Line numbers and trimmed cells, leaving out empty rows, comments and code fences."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith(("# ", "```"))]


def folded(name: str) -> str:
    """A name without its case, its spacing, or its choice of space, hyphen and underscore."""
    name = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\S)[\s_-]+(?=\S)", " ", name.strip())


def whole_number(text: str) -> int | None:
    """Spreadsheets and data frames write 3 as 3.0, and NumPy as 3.0e+00."""
    if not re.fullmatch(r"\d{1,9}([.,]0*)?|\d(\.\d+)?[eE]\+0?\d", text.strip()):
        return None
    number = float(text.replace(",", "."))
    return int(number) if number.is_integer() else None
