"""What a contrast can be asked for."""

from typing import Annotated

from pydantic import Field

from weaklink.audit.confusion.pairs import FEWEST_TO_CONTRAST
from weaklink.audit.options import MovedFiles
from weaklink.options.base import Flag, Seed, WithPictures
from weaklink.records.identity import Exempt

MOST_IMAGES = 100


class ContrastOptions(MovedFiles):
    sample: Annotated[
        int,
        Field(ge=FEWEST_TO_CONTRAST, le=MOST_IMAGES),
        Flag("Images of each class to use.", "N"),
        Exempt.COVERED,
    ] = 40
    layer: Annotated[
        str | None, Flag("Seek the concepts here, and not in the audit's last layer.", "NAME")
    ] = None
    images: WithPictures = True
    seed: Seed = 0
