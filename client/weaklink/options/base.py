"""The base of every command's options, and the options that several commands share.

A field is a keyword in Python. If it carries a `Flag`, it is a flag of the command too.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from weaklink.errors import InputError
from weaklink.layers import Layer
from weaklink.options import parsers
from weaklink.records.identity import Exempt
from weaklink.wording import did_you_mean


@dataclass(frozen=True)
class Flag:
    """Says how an option is typed. A flag for true or false gives the opposite of the default."""

    help: str
    metavar: str | None = None
    # By default it has the field's name, with hyphens.
    names: tuple[str, ...] = ()
    # From the typed text to the value. The message of its ValueError says what to write instead.
    parse: Callable[[str], object] | None = None
    # The type that the command line takes, if that is neither the field's own nor text to parse.
    takes: object = None
    # The heading that it has in the help, and a variable of the environment that also sets it.
    panel: str | None = None
    variable: str | None = None


class Options(BaseModel):
    # A command uses few of these classes, and building them all slows its start.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, given: Mapping[str, object], spell: Callable[[str], str] = str) -> Self:
        """Builds the options, and raises InputError for a wrong value.

        `spell` gives an option's name as the user typed it.
        """
        if unknown := given.keys() - cls.model_fields.keys():
            name = min(unknown)
            raise TypeError(f"There is no option {name!r}.{did_you_mean(name, cls.model_fields)}")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            advice = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
            raise InputError(f"{spell(name)} is {given[name]!r}. {advice}.") from None


def _layer_names(layers: Any) -> tuple[str, ...]:
    if isinstance(layers, str | Layer):
        layers = [layers]
    return tuple(
        x.tensor if isinstance(x, Layer) else str(x) for x in (() if layers is None else layers)
    )


def _path_or_none(given: Any) -> Any:
    """Converts a path, and leaves anything else for pydantic to refuse."""
    return Path(given) if isinstance(given, os.PathLike) else given or None


OptionalPath = Annotated[Path | None, BeforeValidator(_path_or_none)]
LayerNames = Annotated[
    tuple[str, ...],
    BeforeValidator(_layer_names),
    Flag(
        "A layer to use instead of the defaults. Repeat it.",
        "NAME",
        names=("--layer",),
        takes=list[str],
    ),
]
ScoresName = Annotated[
    str,
    BeforeValidator(lambda name: name or ""),
    Flag("The output, or inner tensor, with the class scores.", "NAME"),
    Exempt.COVERED,
]
Seed = Annotated[int, Field(ge=0), Flag("Seeds every random choice.")]
# In seconds.
TimeLimit = Annotated[
    PositiveFloat | None, Flag("Search for at most about this long.", "10m", parse=parsers.seconds)
]
WithPictures = Annotated[
    bool,
    Flag("Leave your pictures out of everything saved.", names=("--no-images",)),
    Exempt.SAME_RESULT,
]
