"""Slice the images by the columns of the user's table.

Any value that enough images share is a slice, since a site may well be spelled as a number. Numbers
and dates are also cut into ranges.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.slices.candidates import ENDS, FEWEST_IMAGES, Candidate, can_be_tested, tails
from weaklink.audit.slices.cell_order import AmbiguousOrderError, Order, order_of
from weaklink.audit.slices.schema import SkippedColumn
from weaklink.data.sources.columns import Columns
from weaklink.data.text import folded
from weaklink.tasks.grader import places_of_each

# A value has the top priority if it is between these shares of the images. Smaller slices are many,
# and larger ones show clearly anyway.
FAVOURED_SHARES = (0.1, 0.12)
# These multiply the priority of a cut from either end, and are that of a tenth in between.
TAIL_PRIORITY = 0.5
MIDDLE_PRIORITY = 0.05
PARTS = 10
# All columns together get no more priority than this, so that a wide table does not drown the looks.
MOST_PRIORITY = 24.0
# A column with fewer distinct numbers has no ranges.
FEWEST_FOR_RANGES = 4
LONGEST_TEXT = 60
IDENTIFIER_HEADER = re.compile(r"(.* )?(id|uid|index|idx)|row|unnamed.*")
# A column with such a header says where a model is wrong, and not why.
ANSWER_HEADER = re.compile(
    r"(is |model |y )?(pred|predicted|predictions?|correct|wrong|confidence)( label| class)?"
)
# A spreadsheet or a data frame may write the site 3 as "3.0".
NEEDLESS_DECIMALS = re.compile(r"(-?\d+)[.,]0{1,2}")


@dataclass(frozen=True)
class _Column:
    name: str
    # These are its distinct values, and the place among them of each image's value.
    values: list[str]
    places: Array

    @classmethod
    def of(cls, name: str, cells: Sequence[str]) -> "_Column":
        """Values that differ only in letter case are one, which has its most frequent spelling."""
        spellings: dict[str, str] = {}
        usual = {}
        for cell, _ in Counter(cells).most_common():
            plain = whole[1] if (whole := NEEDLESS_DECIMALS.fullmatch(cell)) else cell
            usual[cell] = spellings.setdefault(
                unicodedata.normalize("NFKC", plain).casefold(), plain
            )
        values = sorted(spellings.values())
        numbers = {value: place for place, value in enumerate(values)}
        return cls(name, values, np.array([numbers[usual[cell]] for cell in cells]))

    def words(self, condition: str) -> str:
        return f"images whose {_shortened(self.name)} is {condition}"

    def text(self, image: int) -> str:
        return _shortened(self.values[self.places[image]])


def column_candidates(
    columns: Columns, class_sets: Array
) -> tuple[list[Candidate], list[SkippedColumn]]:
    """Takes each image's cells, and a number that the images with the same classes share."""
    candidates: list[Candidate] = []
    skipped = []
    for name, cells in columns.items():
        found, reason = _candidates(_Column.of(name, cells), class_sets)
        candidates += found
        if not found:
            skipped.append(SkippedColumn(name=name, reason=reason))
    total = sum(candidate.priority for candidate in candidates)
    scale = MOST_PRIORITY / max(total, MOST_PRIORITY)
    return [replace(x, priority=scale * x.priority) for x in candidates], skipped


def _candidates(column: _Column, class_sets: Array) -> tuple[list[Candidate], str]:
    """Gives a column's slices, and what to say if it has none."""
    if len(column.values) == 1:
        return [], "all the images have the same value"
    if ANSWER_HEADER.fullmatch(folded(column.name)):
        return [], "its name says that it holds a model's answers. If it does not, rename it"
    if _follows_classes(column, class_sets):
        return [], "it only repeats or groups the labels"
    by_value = list(_by_value(column))
    reason = f"no value sets {FEWEST_IMAGES} images apart from the rest"
    if len(column.values) < FEWEST_FOR_RANGES or IDENTIFIER_HEADER.fullmatch(folded(column.name)):
        return by_value, reason
    try:
        order = order_of(column.values)
    except AmbiguousOrderError as error:
        return by_value, str(error)
    if order is None or _counts_rows(column, order):
        return by_value, reason
    # A column whose every value is a slice, as a numbered site's is, has little need of ranges.
    covered = sum(len(candidate.members) for candidate in by_value) / len(column.places)
    need = MIDDLE_PRIORITY if covered > 0.9 and len(by_value) <= 2 * PARTS else 1
    ranges = [replace(x, priority=need * x.priority) for x in _by_range(column, order)]
    return by_value + ranges, reason


def _follows_classes(column: _Column, class_sets: Array) -> bool:
    """Tells whether the classes fix the value. They fix any value if few images share theirs."""
    sets = class_sets.max() + 1
    pairs = np.unique(column.places * sets + class_sets)
    return bool(len(pairs) == sets and 2 * sets <= len(class_sets))


def _counts_rows(column: _Column, order: Order) -> bool:
    steps = np.diff(np.sort(order.values))
    return len(column.values) == len(column.places) and bool(np.all(steps == 1))


def _by_value(column: _Column) -> Iterator[Candidate]:
    images = len(column.places)
    if np.bincount(column.places).max() < FEWEST_IMAGES:
        return
    least, most = FAVOURED_SHARES
    by_value = places_of_each(column.places, len(column.values))
    for value, members in zip(column.values, by_value, strict=True):
        if can_be_tested(len(members), images):
            share = len(members) / images
            yield Candidate(
                kind="column",
                by=column.name,
                name=column.words(f'"{_shortened(value)}"' if value else "blank"),
                members=members,
                priority=min((share / least) ** 1.5, 1, (most / share) ** 1.5),
                value=value,
            )


def _by_range(column: _Column, order: Order) -> Iterator[Candidate]:
    values = order.values[column.places]

    def candidate(members: Array, priority: float, low: int | None, high: int | None) -> Candidate:
        """`low` and `high` are the images at the range's ends."""
        less, more = ("earlier", "later") if order.are_dates else ("less", "more")
        edges = [column.text(image) for image in (low, high) if image is not None]
        condition = f"from {edges[0]} to {edges[-1]}"
        if len(edges) == 1:
            condition = f"{edges[0]} or {less if low is None else more}"
        return Candidate(
            kind="column",
            by=column.name,
            name=column.words(condition),
            members=members,
            priority=priority,
            low=None if low is None else order.bound(column.places[low]),
            high=None if high is None else order.bound(column.places[high]),
        )

    for end in ENDS:
        for tail in tails(values, end):
            if not _is_one_value(values[tail.members]):
                low, high = (None, tail.edge) if end == "low" else (tail.edge, None)
                cut = candidate(tail.members, TAIL_PRIORITY * tail.priority, low, high)
                yield replace(cut, end=end)

    cuts = np.nanquantile(values, np.arange(1, PARTS) / PARTS)
    parts = np.searchsorted(cuts, values)
    for part in range(1, PARTS - 1):
        members = np.flatnonzero(parts == part)
        if can_be_tested(len(members), len(values)) and not _is_one_value(values[members]):
            low = int(members[values[members].argmin()])
            high = int(members[values[members].argmax()])
            yield candidate(members, MIDDLE_PRIORITY, low, high)


def _is_one_value(values: Array) -> bool:
    return bool(values.min() == values.max())


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."
