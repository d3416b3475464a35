"""What the JSON files of all commands share."""

import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

# A file is written in the oldest format that holds it. The second adds an audit's blocks of edges,
# its other tasks, and its data with no labels.
FORMAT = 1
NEWEST_FORMAT = 2
Interval = tuple[float, float]
# Left, top, right and bottom, in fractions of the model's input.
Box = tuple[float, float, float, float]
# Where a value may have several types, pydantic puts each type's name among an error's keys.
TYPE_NAME = re.compile(r"int|float|str|bool|none|constrained-\w+|[\w-]+\[.*\]")


class Schema(BaseModel):
    """A saved file's contents, or a part of them."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def comparable(self) -> Self:
        """Without whatever makes no difference to a result."""
        return self


class OfClass(Schema):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    class_index: int = Field(validation_alias="class", serialization_alias="class")


def changed_fields(old: Schema, new: Schema) -> list[str]:
    """Of two runs' settings: the fields of `new` that have another value in `old`."""

    def comparable(value: object) -> object:
        return value.comparable() if isinstance(value, Schema) else value

    return [name for name, value in new if comparable(value) != comparable(getattr(old, name))]


def faults(error: ValidationError) -> str:
    """The first few, on one line, each after the keys that lead to it."""
    by_place: dict[str, str] = {}
    for fault in error.errors():
        keys = [str(key) for key in fault["loc"] if not TYPE_NAME.fullmatch(str(key))]
        by_place.setdefault(".".join(keys), fault["msg"])
    first = list(by_place.items())[:3]
    return "; ".join(f"{place}: {message}" if place else message for place, message in first)
