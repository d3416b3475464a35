"""What a ranking by uncertainty can be asked for."""

from typing import Annotated, get_args

from pydantic import BeforeValidator, Field

from weaklink.options.base import Flag, LayerNames, WithPictures
from weaklink.records.identity import Exempt
from weaklink.subject.options import DataOptions
from weaklink.uncertainty.scores import ScoreName


def _accuracy(given: object) -> float:
    text = str(given).strip()
    try:
        value = round(float(text[:-1]) / 100, 12) if text.endswith("%") else float(text)
    except ValueError:
        value = 0
    if value == 1:
        raise ValueError("No number of labels can prove 100%. Name a little less, such as 99.9%")
    if not 0 < value < 1:
        raise ValueError("Write a share between 0 and 1, such as 0.95 or 95%")
    return value


class UncertaintyOptions(DataOptions):
    """Each field is a keyword in Python, and a flag on the command line."""

    # These two only read the same scores in another way, so a run with others may take the folder.
    accuracy: Annotated[
        float,
        BeforeValidator(_accuracy),
        Flag("The accuracy wanted on the images that no person checks.", "95%", takes=str),
        Exempt.RESUMABLE,
    ] = 0.95
    rank_by: Annotated[
        ScoreName | None,
        Flag(
            f"{', '.join(get_args(ScoreName))}. By default, the labels choose.",
            "SCORE",
            parse=str.lower,
        ),
        Exempt.RESUMABLE,
    ] = None
    layers: LayerNames = ()
    passes: Annotated[int, Field(ge=2), Flag("Runs of each image.", "N")] = 50
    rate: Annotated[
        float, Field(gt=0, lt=1), Flag("The share of channels dropped in each.", "X")
    ] = 0.2
    images: WithPictures = True
