"""What `visualize` can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeFloat, PositiveInt

from weaklink.options.base import Flag
from weaklink.subject.options import DataOptions, TaskOptions

NoneAsEmpty = BeforeValidator(lambda values: () if values is None else values)


class VisualizeOptions(TaskOptions, DataOptions):
    # The targets: (layer, index) pairs, concept ids, and class names or indices.
    channels: Annotated[tuple[Any, ...], NoneAsEmpty] = ()
    concepts: Annotated[
        tuple[str, ...],
        NoneAsEmpty,
        Flag("A concept of the folder. Repeat it.", "ID", names=("--concept",), takes=list[str]),
    ] = ()
    for_classes: Annotated[
        tuple[Any, ...],
        NoneAsEmpty,
        Flag("A name or an index. Repeat it.", "CLASS", names=("--class",), takes=list[str]),
    ] = ()
    data: Annotated[
        Any, Flag("Images to show real patches from, beside the pictures.", takes=Path)
    ] = None
    steps: Annotated[PositiveInt, Flag("Of the optimisation.", "N")] = 256
    # Adam's rate, the weights of the two penalties, and the largest random shift.
    rate: NonNegativeFloat = 0.05
    variation: NonNegativeFloat = 0.05
    l2: NonNegativeFloat = 0.05
    shift: NonNegativeFloat = 1 / 30
    # Optimise unbounded pixels, with the penalties taken as they are.
    plain: bool = False
