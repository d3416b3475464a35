"""A run's identity: the values that must be the same for a second run to write in its folder.

Every field of a command's options is part of the identity, unless its `Annotated` has an `Exempt`
mark. So a new option joins by itself, and leaving one out takes a decision. `subject/record.py`
adds the model and the data.
"""

import enum
import json
from collections.abc import Mapping

from pydantic import BaseModel

# An identity has this in the place of a value that its record does not hold. It matches any value.
NOT_RECORDED = "not recorded"


class Exempt(enum.Enum):
    """The reasons for which an option may be left out of a run's identity."""

    # Another key changes whenever the option matters, such as the preprocessing or the data's hash.
    COVERED = enum.auto()
    # The option changes no figure. It may say where a file is, or how much memory to use.
    SAME_RESULT = enum.auto()
    # A second run with another value goes on from the first, and loses none of its work.
    RESUMABLE = enum.auto()


def counted_options(options: type[BaseModel]) -> list[str]:
    """Names the options that are part of a run's identity."""
    return [
        name
        for name, field in options.model_fields.items()
        if not any(isinstance(mark, Exempt) for mark in field.metadata)
    ]


def option_values(options: BaseModel, resolved: Mapping[str, object]) -> dict[str, object]:
    """Gives the value of each option that counts, except for those that `resolved` has."""
    values = {}
    for name in counted_options(type(options)):
        if name in resolved:
            continue
        values[name] = getattr(options, name)
        try:
            json.dumps(values[name])
        except TypeError:
            # A path would name the user's folders in the record, and say nothing of the contents.
            raise TypeError(
                f"The option {name!r} cannot be stored in a run's identity. Pass a hash of what it "
                "stands for under its name, or mark it as Exempt."
            ) from None
    return values


def changed_keys(saved: BaseModel, new: BaseModel) -> list[str]:
    """Names the keys of the identity `new` that have another value in `saved`."""
    saved_values = _comparable(saved)
    return [
        key
        for key, value in _comparable(new).items()
        if saved_values.get(key) not in (value, NOT_RECORDED)
    ]


def _comparable(identity: BaseModel) -> dict[str, object]:
    """Gives the values as a record stores them. A preprocessing is the same under any name."""
    return dict(json.loads(identity.model_dump_json(exclude={"preprocessing": {"name"}})))
