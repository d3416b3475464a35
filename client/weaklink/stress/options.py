"""What a stress test can be asked for."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import PositiveInt

from weaklink.audit.options import LabelOptions, ReadAsAudited
from weaklink.options.base import Flag, WithPictures
from weaklink.paired.options import Tolerance
from weaklink.records.identity import Exempt


class StressOptions(LabelOptions, ReadAsAudited):
    # `choices.py` lists the forms that this can take.
    conditions: Annotated[
        Any,
        Flag(
            "Run only this, such as blur=2, dark or bgr. Repeat it. `all` is every usual strength. "
            "Your own is NAME=FOLDER, with the same images, or NAME=FILE.py:FUNCTION.",
            "NAME[=STRENGTH]",
            names=("--condition",),
            takes=list[str],
        ),
    ] = None
    sample: Annotated[
        PositiveInt | None,
        Flag("Use at most this many images. Large data is sampled by default.", "N"),
        Exempt.RESUMABLE,
    ] = None
    tolerance: Tolerance = 0.05
    carriers: Annotated[
        bool,
        Flag("Do not trace the worst harm to channels.", names=("--no-carriers",)),
        Exempt.RESUMABLE,
    ] = True
    # This is an `Audit`, or its folder.
    audit: Annotated[
        Any, Flag("Read the model as this audit did.", "DIR", takes=Path), Exempt.COVERED
    ] = None
    images: WithPictures = True
