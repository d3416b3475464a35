"""What a ranking by uncertainty can be asked for."""

from typing import Annotated

from pydantic import Field

from weaklink.options.base import Flag, LayerNames
from weaklink.subject.options import DataOptions


class UncertaintyOptions(DataOptions):
    """Each field is a keyword in Python, a flag on the command line, and part of the run's identity."""

    layers: LayerNames = ()
    passes: Annotated[int, Field(ge=2), Flag("Runs of each image.", "N")] = 50
    rate: Annotated[
        float, Field(gt=0, lt=1), Flag("The share of channels dropped in each.", "X")
    ] = 0.2
