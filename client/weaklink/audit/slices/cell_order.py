"""Put the cells of a column in order, if they are numbers or dates. No order is guessed."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array

# A column is ordered if this share of its distinct cells is. The others may say "n/a" or "unknown".
LEAST_ORDERED = 0.75
# A number may have a unit after it, as in "12.5 ms" or "40%".
NUMBER = re.compile(r"([-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?) ?([^\d\s.,]*)")
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
DATE = re.compile(r"(\d{1,4})([-/.:])(\d\d?)\2(\d{1,4})(?:[ T]+(\d\d?:\d\d)(:\d\d)?.*?([AP]M)?)?")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?P<month>{'|'.join(MONTHS)})[a-z]*"
# These are dates such as "31 Jan 2024", "31-Jan-24" and "January 31, 2024".
NAMED_DATES = (
    re.compile(rf"(?P<day>\d\d?)[ -]{MONTH}[ -](?P<year>\d{{4}}|\d\d)", re.I),
    re.compile(rf"{MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})", re.I),
)
# Each of these gives the places of the year, the month and the day among DATE's three numbers.
YEAR_FIRST = (0, 1, 2)
DAY_FIRST = (2, 1, 0)
MONTH_FIRST = (2, 0, 1)
EPOCH = datetime.datetime(1970, 1, 1)


class AmbiguousOrderError(ValueError):
    """The cells could be ordered in two ways. The message completes "..., since ..."."""


@dataclass(frozen=True)
class Order:
    # Each cell has a number, or NaN. That of a date is in seconds.
    values: Array
    are_dates: bool

    def bound(self, cell: int) -> float | str:
        """Gives a cell's value as a record keeps it."""
        value = float(self.values[cell])
        if not self.are_dates:
            return value
        return (EPOCH + datetime.timedelta(seconds=value)).isoformat().removesuffix("T00:00:00")


def order_of(cells: Sequence[str]) -> Order | None:
    """Orders distinct cells. Gives None if they are neither numbers nor dates."""
    filled = sum(map(bool, cells))
    for are_dates, read in ((True, _dates), (False, _numbers)):
        values = read(cells)
        if np.isfinite(values).sum() >= max(LEAST_ORDERED * filled, 1):
            return Order(np.where(np.isfinite(values), values, np.nan), are_dates)
    return None


def _numbers(cells: Sequence[str]) -> Array:
    matches = [NUMBER.fullmatch(cell) for cell in cells]
    # Numbers in several units cannot be compared as they stand.
    if len({match[2] for match in matches if match} - {""}) > 1:
        return np.full(len(cells), np.nan)
    texts = [match[1] if match else "" for match in matches]
    point, grouping = ",." if _has_decimal_commas(texts) else ".,"

    def number(text: str) -> float:
        whole, _, fraction = text.partition(point)
        if grouping in whole and GROUPED[grouping].fullmatch(whole):
            whole = whole.replace(grouping, "")
        try:
            return float(f"{whole}.{fraction}" if fraction else whole)
        except ValueError:
            return np.nan

    return np.array(list(map(number, texts)))


def _has_decimal_commas(texts: list[str]) -> bool:
    with_commas = [text for text in texts if "," in text]
    if any(text.count(",") > 1 or text.rfind(".") > text.rfind(",") for text in with_commas):
        return False
    if not all(map(GROUPED[","].fullmatch, with_commas)):
        return True
    if with_commas and not any("." in text for text in texts):
        raise AmbiguousOrderError(
            f"the comma in {with_commas[0]!r} could mark decimals or thousands. Write numbers "
            "without commas"
        )
    return False


def _dates(cells: Sequence[str]) -> Array:
    matches = [DATE.fullmatch(_with_numbered_month(cell)) for cell in cells]
    found = [match for match in matches if match]
    if not found:
        return np.full(len(cells), np.nan)
    if len(found[0][1]) == 4:
        return _seconds(matches, YEAR_FIRST)
    readings = [_seconds(matches, places) for places in (DAY_FIRST, MONTH_FIRST)]
    day_first, month_first = (np.isfinite(seconds).sum() for seconds in readings)
    if day_first == month_first and not np.array_equal(readings[0], readings[1], equal_nan=True):
        raise AmbiguousOrderError(
            f"a date such as {found[0][0]!r} could have the day or the month first. Write dates "
            "as 2024-03-31"
        )
    return readings[int(month_first > day_first)]


def _with_numbered_month(cell: str) -> str:
    for pattern in NAMED_DATES:
        if date := pattern.match(cell):
            month = MONTHS.index(date["month"].lower()) + 1
            return f"{_full_year(date['year'])}-{month}-{date['day']}{cell[date.end() :]}"
    return cell


def _full_year(year: str) -> int:
    """Reads a year of two digits as POSIX does, from 1969 to 2068."""
    return int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100


def _seconds(matches: list[re.Match[str] | None], places: tuple[int, int, int]) -> Array:
    """Reads dates as the clock on the spot showed them, whatever their time zones."""

    def seconds(match: re.Match[str] | None) -> float:
        if match is None:
            return np.nan
        year, month, day = (match.group(1, 3, 4)[place] for place in places)
        # A year of two digits takes slashes, since "1.2.10" is more likely a version.
        if len(year) != 4 and (len(year), match[2]) != (2, "/"):
            return np.nan
        hour, minute, second = map(int, f"{match[5] or '0:0'}{match[6] or ':0'}".split(":"))
        if match[7]:
            hour = hour % 12 + 12 * (match[7] == "PM")
        try:
            moment = datetime.datetime(_full_year(year), int(month), int(day), hour, minute, second)
        except ValueError:
            return np.nan
        return (moment - EPOCH).total_seconds()

    return np.array(list(map(seconds, matches)))
