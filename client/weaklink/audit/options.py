"""What an audit can be asked for."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, cast, get_args

from weaklink.data.prepare import DataOptions, requested
from weaklink.data.sources import Data
from weaklink.errors import InputError
from weaklink.record.schema import EdgeWeight, Suppression


class AuditOptions(DataOptions, total=False):
    """The keywords of `Client.audit`. Each is the command's option of the same name."""

    layers: Sequence[str]
    holdout: float | Data
    sample: int | None
    seed: int
    suppress: Suppression
    edge_weight: EdgeWeight
    # The output that holds the class scores, if the model has several.
    scores: str
    # In seconds and in bytes.
    time_budget: float | None
    memory: int | None
    # False leaves the pictures out of everything saved.
    images: bool


@dataclass(frozen=True)
class Request:
    """AuditOptions, checked and with the defaults filled in."""

    layers: Sequence[str] = ()
    holdout: float | Data = 0.2
    sample: int | None = None
    seed: int = 0
    suppress: Suppression = "zero"
    edge_weight: EdgeWeight = "flips"
    scores: str = ""
    time_budget: float | None = None
    memory: int | None = None
    images: bool = True
    data: DataOptions = field(default_factory=DataOptions)

    @classmethod
    def of(cls, options: AuditOptions) -> "Request":
        given: dict[str, Any] = dict(options)
        if unknown := given.keys() - AuditOptions.__annotations__.keys():
            raise TypeError(f"audit() has no option {min(unknown)!r}.")
        own = {x.name: given.pop(x.name) for x in fields(cls) if x.name in given}
        return cls(**own, data=cast(DataOptions, given))

    @property
    def holdout_share(self) -> float | None:
        """None if the held-out images are a data set of their own."""
        return float(self.holdout) if isinstance(self.holdout, numbers.Real) else None

    def __post_init__(self) -> None:
        if (share := self.holdout_share) is not None and not 0 <= share < 1:
            raise InputError(f"--holdout is {share:g}. Give a share from 0 to below 1, or a path.")
        for name in ("sample", "time_budget", "memory"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"--{name.replace('_', '-')} is {value}. It must be above 0.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}. It must be 0 or more.")
        for name, kind in (("suppress", Suppression), ("edge_weight", EdgeWeight)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise InputError(f"{name} is {value!r}. Use {' or '.join(get_args(kind))}.")
        requested(self.data)
