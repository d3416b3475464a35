"""Give a command the flags that its options declare.

A parameter of the type `Flags[SomeOptions]` stands for all the flags of that model.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from weaklink.errors import InputError
from weaklink.options.base import Flag, Options

Declared = TypeVar("Declared", bound=Options)


class Flags(Generic[Declared]):
    """Holds what the user typed for one class of options. Flags that were left out are not in it."""

    def __init__(self, model: type[Declared], typed: dict[str, Any]) -> None:
        self._model = model
        self._typed = typed

    def parsed(self) -> dict[str, Any]:
        return {name: self._parse(name, typed) for name, typed in self._typed.items()}

    def keywords(self) -> dict[str, Any]:
        """Gives the keywords for the Python method. It checks them first, so that an error names the flag."""
        keywords = self.parsed()
        self._model.checked(keywords, spell=self._spelling)
        return keywords

    def as_typed(self, without: Collection[str] = ()) -> list[str]:
        """Gives the flags as arguments again, for a command that is suggested."""
        arguments = []
        for name, typed in self._typed.items():
            for value in [] if name in without else typed if isinstance(typed, list) else [typed]:
                flag = self._spelling(name)
                arguments += [flag] if isinstance(value, bool) else [flag, str(value)]
        return arguments

    def _spelling(self, name: str) -> str:
        return _spellings(name, _flags_of(self._model)[name])[0]

    def _parse(self, name: str, typed: Any) -> object:
        field = self._model.model_fields[name]
        parse = _flags_of(self._model)[name].parse
        if field.annotation is bool:
            return not field.default
        if parse is None:
            return typed
        if isinstance(typed, list):
            return [self._parse(name, text) for text in typed]
        try:
            return parse(typed)
        except ValueError as error:
            raise InputError(f"{self._spelling(name)} is {typed!r}. {error}") from None


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command as Typer needs it, with a parameter for each flag."""
    models: dict[str, type[Options]] = {}
    parameters = [_keyword("context", typer.Context)]
    for name, parameter in inspect.signature(command).parameters.items():
        if get_origin(parameter.annotation) is Flags:
            (model,) = get_args(parameter.annotation)
            models[name] = model
            for option, flag in _flags_of(model).items():
                parameters.append(_parameter(option, model.model_fields[option], flag))
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    def run(context: typer.Context, **arguments: Any) -> None:
        for name, model in models.items():
            values = {option: arguments.pop(option) for option in _flags_of(model)}
            typed = {option: x for option, x in values.items() if _was_given(context, option)}
            arguments[name] = Flags(model, typed)
        command(**arguments)

    functools.update_wrapper(run, command)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


@functools.cache
def _flags_of(model: type[Options]) -> dict[str, Flag]:
    """Maps each option's name to its flag. A class's own options come before those that it inherits."""
    names = [name for kind in model.__mro__ for name in inspect.get_annotations(kind)]
    return {
        name: flag
        for name in names
        if name in model.model_fields
        for flag in model.model_fields[name].metadata
        if isinstance(flag, Flag)
    }


def _spellings(name: str, flag: Flag) -> tuple[str, ...]:
    return flag.names or (f"--{name.replace('_', '-')}",)


def _parameter(name: str, field: FieldInfo, flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        *_spellings(name, flag),
        help=flag.help,
        metavar=flag.metavar,
        rich_help_panel=flag.panel,
        envvar=flag.variable,
    )
    if field.annotation is bool:
        return _keyword(name, Annotated[bool, option], default=False)
    takes = flag.takes or (str if flag.parse else _plain_type(field.annotation))
    default = field.get_default(call_default_factory=True)
    return _keyword(name, Annotated[takes, option], None if default in ((), [], "") else default)


def _plain_type(annotation: Any) -> Any:
    """Strips the `| None` and the constraints from a type."""
    if type(None) in get_args(annotation):
        annotation = get_args(annotation)[0]
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _keyword(
    name: str, annotation: object, default: object = inspect.Parameter.empty
) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _was_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"
