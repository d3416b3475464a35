"""Read the conditions that a user asks for. It needs no data, so a mistake is found before any work.

A choice is a text such as `blur=2`, `night=FOLDER` or `fog=FILE.py:FUNCTION`; a path; or a function.
Several come as a list, or as a mapping from names to strengths, paths, arrays or functions.
"""

import numbers
import os
import re
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weaklink.conditions.catalogue import KINDS, Kind
from weaklink.conditions.condition import Condition, parse_condition
from weaklink.errors import InputError
from weaklink.stress.record import CLEAN, Group
from weaklink.wording import did_you_mean

ALL = "all"
NUMBER = re.compile(r"[-+\d.,e% ]+")
FUNCTION_IN_FILE = re.compile(r"(?P<file>.+\.py)(:(?P<function>\w+))?")


@dataclass(frozen=True)
class OwnCondition(Condition):
    """A condition that the user supplies: a function, or the same images as a path or as arrays."""

    source: Any = field(default=None, compare=False)

    @property
    def kind(self) -> Kind:
        return Kind(self.name, "camera", f"your condition “{self.name}”")


def group_of(condition: Condition) -> Group:
    return "own" if isinstance(condition, OwnCondition) else condition.kind.group


@dataclass(frozen=True)
class Choices:
    # These are the catalogue's conditions, as `parse_conditions` takes them.
    usual: list[str]
    own: list[OwnCondition]
    # Every usual strength of every kind that applies is wanted.
    wants_all: bool

    @property
    def is_default(self) -> bool:
        return not (self.usual or self.own or self.wants_all)


def read_choices(given: Any) -> Choices:
    chosen = list(_each_choice(given))
    own = [choice for choice in chosen if isinstance(choice, OwnCondition)]
    texts = [choice for choice in chosen if isinstance(choice, str)]
    for name, count in Counter(condition.name for condition in own).items():
        if count > 1:
            raise InputError(
                f"{count} of your own conditions are named {name!r}. Give each a name of its own, "
                "as in night=FOLDER, or in Python as {'night': ...}."
            )
    return Choices([text for text in texts if text != ALL], own, ALL in texts)


def _each_choice(given: Any) -> Iterator[str | OwnCondition]:
    if isinstance(given, Mapping):
        yield from (_named(str(name), value) for name, value in given.items())
    elif isinstance(given, list | tuple | set):
        for choice in given:
            yield from _each_choice(choice)
    elif isinstance(given, str):
        yield _from_text(given)
    elif isinstance(given, os.PathLike) or callable(given):
        yield _own("", given)
    elif given is not None:
        raise InputError(
            f"A condition is a {type(given).__name__}. Give a text such as 'blur=2', a folder or a "
            "function. Arrays need a name: {'night': arrays}."
        )


def _named(name: str, value: Any) -> str | OwnCondition:
    if value is None:
        return _from_text(name)
    if isinstance(value, numbers.Real | str):
        return _from_text(f"{name}={value}")
    return _own(name, value)


def _from_text(text: str) -> str | OwnCondition:
    """The catalogue comes first, so a folder that is named `dark` is written as `./dark`."""
    if text.strip().lower() == ALL:
        return ALL
    try:
        return str(parse_condition(text))
    except InputError:
        if own := _own_from_text(text):
            return own
        raise


def _own_from_text(text: str) -> OwnCondition | None:
    """Reads [NAME=]PATH or [NAME=]FILE.py:FUNCTION. It gives None for what is more likely a slip."""
    name, equals, place = text.partition("=")
    if not equals or os.sep in name:
        name, place = "", text
    if match := FUNCTION_IN_FILE.fullmatch(place):
        return _own(name, _function_in(_expanded(match["file"]), match["function"]))
    is_strength = name in KINDS or NUMBER.fullmatch(place)
    is_meant_as_path = os.sep in place or (name and not is_strength)
    if place and (is_meant_as_path or _expanded(place).is_dir()):
        return _own(name, _expanded(place))
    return _own(name, Path(place)) if place.endswith(".npz") else None


def _expanded(place: str) -> Path:
    """A shell leaves a tilde alone after an equals sign."""
    return Path(place).expanduser() if place.startswith("~/") else Path(place)


def _own(name: str, source: Any) -> OwnCondition:
    if isinstance(source, os.PathLike):
        source = Path(source)
        if not source.exists():
            raise InputError(
                f"{source} does not exist. A condition of your own is a folder with the same "
                f"images, as in night=FOLDER. The others are {', '.join(KINDS)}."
            )
        name = name or source.resolve().name
    name = (name or getattr(source, "__name__", type(source).__name__)).strip(" <>")
    # A record knows each run by its name.
    name = name.replace("=", "_")
    return OwnCondition(f"own_{name}" if name in (*KINDS, CLEAN, ALL, "") else name, source=source)


def _function_in(file: Path, name: str | None) -> Callable[..., Any]:
    """Runs the user's file, as `python FILE` would but for its main block, and takes a function."""
    if not file.is_file():
        raise InputError(f"{file} does not exist. Write the condition as NAME=FILE.py:FUNCTION.")
    if name is None:
        raise InputError(f"Say which function of {file} to use, as in {file}:add_fog.")
    folder = str(file.resolve().parent)
    sys.path.insert(0, folder)
    try:
        contents = runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"{file} cannot be run: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    function: Callable[..., Any] | None = contents.get(name)
    if not callable(function):
        raise InputError(f"{file} has no function {name!r}.{did_you_mean(name, contents)}")
    return function
