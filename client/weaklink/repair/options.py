"""What a repair can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from weaklink.audit.options import ReadAsAudited
from weaklink.audit.schema import Suppression
from weaklink.options.base import Flag, LayerNames, OptionalPath, TimeLimit, WithPictures
from weaklink.records.identity import Exempt
from weaklink.subject.options import DecisionOptions


class RepairOptions(DecisionOptions, ReadAsAudited):
    failures: Annotated[
        Any,
        Flag(
            "A few images that the model gets wrong, with their right labels.", "DATA", takes=Path
        ),
    ] = None
    conditions: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda texts: [texts] if isinstance(texts, str) else texts or ()),
        Flag(
            "Mend the failures that this condition of `stress` causes, such as blur=2. Repeat it.",
            "NAME[=STRENGTH]",
            names=("--condition",),
            takes=list[str],
        ),
    ] = ()
    # This is an `Audit`, or its folder.
    audit: Annotated[
        Any,
        Flag(
            "Read the model as this audit did. With nothing else to mend, mend its shortcuts.",
            "DIR",
            takes=Path,
        ),
        Exempt.COVERED,
    ] = None
    off: Annotated[
        tuple[Any, ...],
        BeforeValidator(
            lambda channels: [channels] if isinstance(channels, str) else channels or ()
        ),
        Flag(
            "Turn off these channels, such as relu2[3], and search for none.",
            "CHANNEL...",
            takes=list[str],
        ),
    ] = ()
    suppress: Annotated[
        Suppression | None,
        Flag("What a channel of --off becomes. By default zero, or as in --audit."),
    ] = None
    max_accuracy_loss: Annotated[
        float,
        Field(ge=0, le=1),
        Flag("The most that DATA may lose, as a fraction of 1. It bounds --off too.", "X"),
    ] = 0.03
    export: Annotated[
        OptionalPath, Flag("Write the repaired model to a new file.", "MODEL"), Exempt.SAME_RESULT
    ] = None
    layers: LayerNames = ()
    time_budget: TimeLimit = None
    images: WithPictures = True
