"""What steering can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from weaklink.options.base import Flag, OptionalPath, Options, TimeLimit

IF_MOVED = "if it is not where the audit found it."


class SteeringOptions(Options):
    max_accuracy_loss: Annotated[float, Field(ge=0, le=1), Flag("A fraction of 1.", "X")] = 0.05
    export: Annotated[OptionalPath, Flag("Write the steered model to a new file.", "MODEL")] = None
    time_budget: TimeLimit = None
    model: Annotated[OptionalPath, Flag(f"The audited model, {IF_MOVED}")] = None
    data: Annotated[Any, Flag(f"The audited data, {IF_MOVED}", takes=Path)] = None
    holdout: Annotated[Any, Flag(f"The separate held-out data, {IF_MOVED}", takes=Path)] = None
