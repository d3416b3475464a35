"""The `slices` and the `slice_search` of audit.json.

A *slice* is a part of the data that has something in common: a look, a size, or a cell of the
user's table. An accuracy here is the task's own, which `Words.measure` names.
"""

from typing import Literal

from weaklink.schema import Box, Interval, Schema

SliceKind = Literal["column", "look", "size"]


class SliceExample(Schema):
    """A mistake within a slice. A label or a prediction of -1 is nothing."""

    image: str
    hash: str
    label: int
    prediction: int
    # An object's place, in fractions of its image. Only a detector's example has one.
    box: Box | None


class Slice(Schema):
    """A slice on which the model is worse than chance, or the slice's classes, would explain."""

    kind: SliceKind
    # The column's header, the look's name, or "size".
    by: str
    # A slice has one value, or a range. A look's and a column's include both ends. A blank cell's value is "".
    # The ends are numbers, or dates as ISO 8601 writes them. An open end is null.
    value: str | None
    low: float | str | None
    high: float | str | None
    # A short plural noun phrase, such as "dark images", and the same with its exact bounds. Both may
    # hold the user's own text.
    name: str
    words: str
    # Copies of an image count once. The targets are the images' objects, labels or regions, and a
    # slice by size holds only some of them.
    images: int
    targets: int
    accuracy: float
    # The 95% interval of that accuracy.
    interval: Interval
    rest_accuracy: float
    # What the slice would get if each of its classes did as well as it does outside the slice.
    expected_accuracy: float
    # The chance that data with no weak slice gives any as clear as this, among all that were tested.
    p: float
    examples: list[SliceExample]
    # The names of other slices that are worse only because they overlap with this one.
    overlapping: list[str]


class SkippedColumn(Schema):
    name: str
    # This completes "It was not searched, since ...".
    reason: str


class SliceSearch(Schema):
    """What was searched. A search can find a weak slice, but cannot show that there is none."""

    # A whole sentence that says why nothing was searched, such as a lack of labels. It is else empty.
    why_not: str
    # The number of distinct images that were searched.
    images: int
    looks: list[str]
    by_size: bool
    columns: list[str]
    skipped_columns: list[SkippedColumn]
    # How many slices were tested, and the highest `p` at which one is reported.
    tested: int
    level: float
