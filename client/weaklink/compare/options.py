"""What a comparison can be asked for."""

from typing import Annotated, Self

from pydantic import PositiveFloat, model_validator

from weaklink.audit.options import LabelOptions
from weaklink.errors import InputError
from weaklink.options import parsers
from weaklink.options.base import Flag, OptionalPath, WithPictures
from weaklink.paired.options import Tolerance
from weaklink.records.identity import Exempt


class CompareOptions(LabelOptions):
    export: Annotated[
        OptionalPath,
        Flag("Write a mended copy of the candidate to a new file.", "MODEL"),
        Exempt.RESUMABLE,
    ] = None
    # A sound quantization loses a point or so, and enough images would show even that clearly.
    tolerance: Tolerance = 0.02
    causes: Annotated[
        bool,
        Flag("Only say whether the candidate is worse, and not why.", names=("--no-causes",)),
        Exempt.RESUMABLE,
    ] = True
    # The budget is in seconds.
    time_budget: Annotated[
        PositiveFloat | None,
        Flag("Finish in about this time, on fewer images.", "10m", parse=parsers.seconds),
        Exempt.RESUMABLE,
    ] = None
    images: WithPictures = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.labels and self.masks:
            raise InputError("Give --labels or --masks, and not both.")
        if self.export and not self.causes:
            raise InputError("A file is mended by its causes. Give --export or --no-causes.")
        return self
