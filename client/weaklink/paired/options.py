"""The option that comparisons and stress tests share. Each gives it its own default."""

from typing import Annotated

from pydantic import Field

from weaklink.options.base import Flag
from weaklink.records.identity import Exempt

Tolerance = Annotated[
    float,
    Field(ge=0, lt=1),
    Flag("A loss too small to matter, as a fraction of 1.", "X"),
    Exempt.RESUMABLE,
]
