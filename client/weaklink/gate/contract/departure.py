"""A departure is one way in which a new model's contract is not the baseline's."""

from dataclasses import dataclass
from typing import Literal

from weaklink.gate.rules import ContractPart

# Numbers that were typed with fewer digits, or stored as float16, are still the same.
ROUNDING = 2e-3

# "changed" is shown by the two audits, and "unknown" is not ruled out. "harmless" is only mentioned.
Certainty = Literal["changed", "unknown", "harmless"]


@dataclass(frozen=True)
class Departure:
    part: ContractPart
    sentence: str
    certainty: Certainty = "changed"


def went(what: str, before: object, after: object) -> str:
    return f"{what} went from {before} to {after}."


def number_kind(dtype: str) -> str:
    """Floats of every width mean the same."""
    return "float" if "float" in dtype else dtype
