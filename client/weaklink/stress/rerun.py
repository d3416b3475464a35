"""Keep how a stress test was asked for, so that the gate can give the command that extends it."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from weaklink.options.base import Flag, Options
from weaklink.outline import Command, shell_argument
from weaklink.records.places import paths_at, place_of
from weaklink.schema import Schema

# These options are typed as sides, such as 224x224, and any other tuple with commas.
SIDES = ("size", "resize")


class Argument(Schema):
    """One word of a command line."""

    text: str
    # The text is then a place, as `records/places.py` writes it, so that it names no folder.
    is_path: bool = False


def arguments_of(
    model: Path, data: Path | None, options: Options, folder: Path | None, without: Sequence[str]
) -> list[Argument]:
    """Writes a run as the arguments of its command. It is empty if no command line could give it."""
    if data is None or folder is None:
        return []
    arguments = [_path(model, folder), _path(data, folder)]
    for name, field in type(options).model_fields.items():
        value = getattr(options, name)
        if name in without or name not in options.model_fields_set or value == field.default:
            continue
        flag = next((mark for mark in field.metadata if isinstance(mark, Flag)), None)
        if flag is None or isinstance(value, Mapping) or callable(value):
            return []
        spelling = Argument(text=flag.names[0] if flag.names else f"--{name.replace('_', '-')}")
        if field.annotation is bool:
            arguments.append(spelling)
        elif flag.takes == list[str] or flag.takes == list[Path]:
            arguments += [x for each in value for x in (spelling, _value(name, each, folder))]
        elif isinstance(value, list):
            return []
        else:
            arguments += [spelling, _value(name, value, folder)]
    return arguments


def _path(path: Path, folder: Path) -> Argument:
    return Argument(text=place_of(path, folder), is_path=True)


def _value(name: str, value: object, folder: Path) -> Argument:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.exists(value)):
        return _path(Path(value), folder)
    if isinstance(value, tuple):
        return Argument(text=("x" if name in SIDES else ",").join(map(str, value)))
    if isinstance(value, bool):
        return Argument(text="yes" if value else "no")
    return Argument(text=str(value))


def command_again(
    arguments: Sequence[Argument], folder: Path, output: Path, conditions: Sequence[str]
) -> Command | None:
    """Gives the run in `folder` with other conditions, or None if its files are not where they were."""
    words = list(_typed(arguments, folder))
    if not words or None in words:
        return None
    chosen = (f"--condition {shlex.quote(condition)}" for condition in conditions)
    parts = ["weaklink stress", *filter(None, words), "-o", shell_argument(output), *chosen]
    return Command(" ".join(parts))


def _typed(arguments: Sequence[Argument], folder: Path) -> Iterator[str | None]:
    for argument in arguments:
        if not argument.is_path:
            yield shlex.quote(argument.text)
        elif path := next(paths_at(argument.text, folder), None):
            here = Path.cwd()
            yield shell_argument(path.relative_to(here) if path.is_relative_to(here) else path)
        else:
            yield None
