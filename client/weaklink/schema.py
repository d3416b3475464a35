"""What the JSON files of all commands share."""

import re

from pydantic import BaseModel, ConfigDict, Field, ValidationError

# The format that most files are written in, and the newest that can be read. See records/upgrade.py.
FORMAT = 1
NEWEST_FORMAT = 4
Interval = tuple[float, float]
# A box is its left, top, right and bottom, in fractions of the model's input.
Box = tuple[float, float, float, float]
# Where a value may have several types, pydantic puts each type's name among an error's keys.
TYPE_NAME = re.compile(r"int|float|str|bool|none|constrained-\w+|[\w-]+\[.*\]")


class Schema(BaseModel):
    """A saved file's contents, or a part of them."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class OfClass(Schema):
    """An entry about one class. Its key `class` is a keyword in Python, and so has another name."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    class_index: int = Field(validation_alias="class", serialization_alias="class")


def faults(error: ValidationError) -> str:
    """Lists the first few faults of a file on one line, each after the keys that lead to it."""
    by_place: dict[str, str] = {}
    for fault in error.errors():
        keys = [str(key) for key in fault["loc"] if not TYPE_NAME.fullmatch(str(key))]
        by_place.setdefault(".".join(keys), fault["msg"])
    first = list(by_place.items())[:3]
    return "; ".join(f"{place}: {message}" if place else message for place, message in first)
