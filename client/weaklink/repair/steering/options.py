"""What steering can be asked for."""

from typing import Annotated

from pydantic import Field

from weaklink.audit.options import MovedFiles
from weaklink.options.base import Flag, OptionalPath, TimeLimit


class SteeringOptions(MovedFiles):
    max_accuracy_loss: Annotated[float, Field(ge=0, le=1), Flag("A fraction of 1.", "X")] = 0.05
    export: Annotated[OptionalPath, Flag("Write the steered model to a new file.", "MODEL")] = None
    time_budget: TimeLimit = None
