"""CSV files in which users' text stays text."""

import csv
import io
import re
from typing import Any

FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")


def as_csv(rows: list[dict[str, Any]], columns: list[str]) -> str:
    """Writes these columns of the rows, under a header."""
    text = io.StringIO()
    # Quotes keep a semicolon inside its cell, where that is the spreadsheet's separator.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_inert(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and FORMULA_START.match(value)
    return f"'{value}" if is_formula else value
