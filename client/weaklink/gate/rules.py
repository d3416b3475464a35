"""The rules of a gate, from options or a TOML file."""

import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, ValidationError

from weaklink.data.text import folded, read_text
from weaklink.errors import InputError
from weaklink.options.base import Flag, Options
from weaklink.schema import faults
from weaklink.wording import did_you_mean

Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]
# Only a stress test can settle these rules.
STRESS_RULES = ("max_condition_drop", "max_drop_under")
# A program relies on each of these when it feeds a model and reads its outputs.
ContractPart = Literal[
    "size",
    "layout",
    "type",
    "scaling",
    "channel-order",
    "geometry",
    "class-order",
    "threshold",
    "output",
]


class Protected(BaseModel):
    """A limit on the share of the class `from` that may go to the class `to`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: StrictStr | StrictInt = Field(alias="from")
    target: StrictStr | StrictInt = Field(alias="to")
    max_share: Fraction


def _pair(text: str) -> dict[str, Any]:
    try:
        source, target, share = text.split(":")
        return {"from": source, "to": target, "max_share": float(share)}
    except ValueError:
        raise ValueError("Write it as cat:dog:0.1, with names or indices.") from None


def _pairs_flag(text: str) -> Flag:
    return Flag(text, "FROM:TO:X", parse=_pair, takes=list[str])


class ConditionLimit(BaseModel):
    """A limit on what one condition of a stress test may cost. A name alone covers all its strengths."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    condition: StrictStr
    max_drop: Fraction


def _condition_limit(text: str) -> dict[str, Any]:
    try:
        condition, drop = text.rsplit(":", 1)
        return {"condition": condition, "max_drop": float(drop)}
    except ValueError:
        raise ValueError("Write it as blur=2:0.1, or as blur:0.1 for every strength.") from None


def _contract_parts(given: object) -> object:
    """Reads one part or a list. Each may hold commas, and be spelt like an option or like a key."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple):
        return given
    typed = (part.strip() for text in texts for part in str(text).split(","))
    parts = [folded(part).replace(" ", "-") for part in typed if part]
    known = get_args(ContractPart)
    for part in parts:
        if part not in known:
            raise InputError(
                f"The rule allow_change has no part {part!r}.{did_you_mean(part, known)} "
                f"The parts: {', '.join(known)}."
            )
    return parts


class Rules(Options):
    """The rules that a check applies. docs/gate.md describes each."""

    min_accuracy: Annotated[Fraction | None, Flag("A fraction of 1.", "X")] = None
    min_recall: Annotated[
        Fraction | None, Flag("The least share of any class that is right.", "X")
    ] = None
    min_map: Annotated[
        Fraction | None, Flag("A detector's least mAP, from an IoU of 0.5 to 0.95.", "X")
    ] = None
    min_mean_iou: Annotated[Fraction | None, Flag("A segmenter's least mean IoU.", "X")] = None
    min_mean_f1: Annotated[Fraction | None, Flag("A multi-label model's least mean F1.", "X")] = (
        None
    )
    max_confusion: Annotated[
        list[Protected], _pairs_flag("The largest share of FROM that may be taken for TO.")
    ] = Field(default_factory=list)
    max_channel_drop: Annotated[
        Fraction | None, Flag("The most accuracy that one channel may cost.", "X")
    ] = None
    min_collapse_channels: Annotated[
        StrictInt | None, Field(ge=1), Flag("Fewer channels must not collapse the model.", "N")
    ] = None
    protect: Annotated[
        list[Protected], _pairs_flag("The largest share of FROM that one channel may turn to TO.")
    ] = Field(default_factory=list)
    max_condition_drop: Annotated[
        Fraction | None, Flag("The most that any condition of a stress test may cost.", "X")
    ] = None
    max_drop_under: Annotated[
        list[ConditionLimit],
        Flag(
            "The most that one condition may cost, such as blur=2:0.1. Repeat it.",
            "CONDITION:X",
            parse=_condition_limit,
            takes=list[str],
        ),
    ] = Field(default_factory=list)
    against: Annotated[
        Path | None, Flag("An earlier audit, or stress test, not to regress from.", "DIR")
    ] = None
    allow_change: Annotated[
        list[ContractPart],
        Flag(
            f"What may differ from the earlier audit: {', '.join(get_args(ContractPart))}. Repeat it.",
            "PART",
            takes=list[str],
        ),
    ] = Field(default_factory=list)
    # The chance that `against` fails a model which is no worse.
    false_alarm_rate: Annotated[Fraction, Field(gt=0, lt=1)] = 0.01
    tolerance: Annotated[Fraction, Flag("A regression too small to matter.", "X")] = 0
    fragility_tolerance: Annotated[
        Fraction, Flag("The same, for a model that loses a channel or is under a condition.", "X")
    ] = 0.05

    def given(self, names: Collection[str]) -> list[str]:
        """Lists those of these rules that do not have their default values."""
        defaults = Rules()
        return [name for name, value in self if name in names and value != getattr(defaults, name)]

    def updated(self, changes: dict[str, Any], source: str = "the rules") -> "Rules":
        """Adds more rules. Lists, such as the pairs of classes, add up, and any other is replaced."""
        given = _keys(changes)
        for key in given.keys() - Rules.model_fields.keys():
            hint = did_you_mean(key, Rules.model_fields)
            raise InputError(
                f"There is no rule {key!r} (in {source}).{hint} The rules: {', '.join(Rules.model_fields)}."
            )
        if not isinstance(given.get("against", ""), str | os.PathLike):
            raise InputError(
                f"In {source}, against is {given['against']!r}. Give a folder, or a result of the "
                "same kind as the one that is checked."
            )
        for key in ("protect", "max_confusion", "max_drop_under"):
            if isinstance(more := given.get(key, []), list):
                typed = [_keys(pair) if isinstance(pair, dict) else pair for pair in more]
                given[key] = [*getattr(self, key), *typed]
        if isinstance(parts := _contract_parts(given.get("allow_change", [])), list):
            given["allow_change"] = [*self.allow_change, *parts]
        stated = {name: getattr(self, name) for name in self.model_fields_set}
        try:
            return Rules.model_validate(stated | given)
        except ValidationError as error:
            is_too_large = any(fault["type"] == "less_than_equal" for fault in error.errors())
            hint = " Accuracies and shares are fractions of 1." * is_too_large
            raise InputError(f"In {source}, {faults(error)}.{hint}") from None

    @classmethod
    def read(cls, path: Path) -> "Rules":
        try:
            content = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f"{path} is not valid TOML: {error}. Write lines such as min_accuracy = 0.9"
            ) from None
        if path.name == "pyproject.toml":
            content = content.get("tool", {}).get("weaklink", {})
        rules = cls().updated(content, str(path))
        return rules.updated({"against": rules.against and path.parent / rules.against})


def _keys(table: dict[str, Any]) -> dict[str, Any]:
    """Spells the keys as the fields do, so that a rule may be typed like its option."""
    keys = {folded(key).replace(" ", "_"): key for key in table}
    if len(keys) < len(table):
        raise InputError(
            f"The rule {min(table.keys() - set(keys.values()))!r} is given twice. Keep one."
        )
    return {name: table[key] for name, key in keys.items() if table[key] is not None}
